"""Writes the script and the test that show a fault without passviz."""
