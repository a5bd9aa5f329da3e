"""One TOML file a theme. Each colours the TUI, the pictures and the HTML alike."""
