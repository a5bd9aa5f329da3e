"""Small screens that ask one thing. Escape dismisses each with None."""
