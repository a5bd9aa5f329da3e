"""Builds the contents of the text panes. Each function turns trace data into a `Listing`."""
