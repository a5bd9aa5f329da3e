"""`passviz reduce`, which finds the smallest model with the same fault and writes a test for it.

`search` shrinks the model and randomizes its values, `from_script` first takes it out of a script,
and `repro/` writes the script and the test. Whatever needs torch runs in a worker, from `live/`.
"""
