"""The recording process, its checkpoints, and recording inside a user's own program.

The viewing side starts `serving` or `in_process` by module name, and imports neither. A `Run`
records any `Target`, and loads each tool's `live` package by name.
"""
