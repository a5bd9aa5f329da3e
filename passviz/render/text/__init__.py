"""What the text commands print and the panes of the TUI show, as lines of `render.ink`."""
