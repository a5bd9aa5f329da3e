"""Where the recorder attaches to each framework, with one folder for each.

All knowledge of their private names is here. A name that has moved is reported in the trace.
"""
