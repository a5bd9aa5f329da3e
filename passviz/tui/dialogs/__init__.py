"""The TUI's modal dialogs. Escape closes any of them with the result None."""
