"""Checks each graph without running it: its form, its meta["val"], and its passes' conditions."""
