"""Supports `torch.compile`, where the model to reduce is the graph that Dynamo has traced."""
