"""`passviz fuzz`, which searches for models on which a pass goes wrong.

`setups` records the user's sources, while `live/monitor` cuts a seed from each place where the pass
fired. `campaign` then starts workers, in which `live/search` makes variants of the seeds with
`live/mutations`. Each variant goes through the pass alone in `live/screen`, and the suspicious ones
through the whole flow in `live/real_flow`. Only what that confirms is reported, by `report`.
"""
