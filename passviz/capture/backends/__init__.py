"""One small file for each backend."""
