"""The bundled themes, one per TOML file. Each colours the TUI, the pictures and the HTML report."""
