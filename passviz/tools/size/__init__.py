"""`size`: where the bytes of a program and of its memory go."""
