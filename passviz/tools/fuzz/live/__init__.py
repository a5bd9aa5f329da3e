"""The part of `fuzz` that runs in a worker: `monitor` during a recording, and `job` afterwards."""
