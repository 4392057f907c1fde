"""Many tables: finding them, and ranking them by need."""
