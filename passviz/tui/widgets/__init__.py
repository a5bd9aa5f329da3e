"""The panes and bars of the screen, one file each. They draw state and pass on the mouse."""
