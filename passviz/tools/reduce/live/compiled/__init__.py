"""What `reduce` needs for `torch.compile`, whose model is the graph that Dynamo has traced."""
