"""Switch files and their precedence. Imports nothing else of passviz."""
