"""The recording process, its checkpoints, and recording inside a user's own program.

The viewing side starts `serving` or `script` by module name, and imports neither. Imports `probe`
and what lies under it.
"""
