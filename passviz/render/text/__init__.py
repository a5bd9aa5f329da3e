"""Builds the lines that the text commands print and that the TUI's panes show."""
