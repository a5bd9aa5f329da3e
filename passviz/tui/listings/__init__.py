"""What the text panes say: functions from a trace to a Listing, with no widget in them."""
