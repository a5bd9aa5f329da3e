"""Takes a model, and the calls that lower it, out of a script's run."""
