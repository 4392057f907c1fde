"""One module for each command or family of commands. A module is imported only when its command runs."""
