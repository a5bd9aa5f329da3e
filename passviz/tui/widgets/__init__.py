"""The screen's panes and bars. They draw the state and report mouse events."""
