"""The requests, reports and names that the viewing side and a worker share.

None of this is stored, so unlike a trace it may change between releases.
"""
