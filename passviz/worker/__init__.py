"""The recording process: its entry, its requests and its checkpoints.

The viewing side starts it by module name and never imports it.
"""
