"""The part of `reduce` that runs in a worker: `monitor` during a script, and `job` afterwards."""
