"""The TUI's state, such as the current step and the switches, as objects that need no terminal."""
