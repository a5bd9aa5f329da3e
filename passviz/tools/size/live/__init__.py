"""The half of `size` that reads each finished program while it is recorded."""
