"""Hooks that keep the float model and the steps of its quantization while the program runs."""
