"""What a graph computes in the middle of each backend's pipeline, beyond what its ops say."""
