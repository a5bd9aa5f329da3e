"""The recording process, its checkpoints, and recording inside a user's own program.

The viewing side starts `serving` or `in_process` by module name, and imports neither. `run` records
any `target`, and loads the tools' live halves by name.
"""
