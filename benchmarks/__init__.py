"""Speed and memory benchmarks. Each compares passviz with a baseline measured in the same run."""
