"""The `laketender` command."""
