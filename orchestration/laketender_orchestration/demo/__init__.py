"""The demo: a live order-status feed, tended by the same sensors and assets as any table."""
