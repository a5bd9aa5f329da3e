"""Where the user is and what they have set, as plain objects that need no terminal."""
