"""Times the ops of a program on this machine, or compares the speed of two programs."""
