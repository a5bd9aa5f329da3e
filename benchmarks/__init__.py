"""Speed and memory targets, each measured beside its yardstick in one run."""
