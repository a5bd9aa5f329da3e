"""What the checks need to know about `torch.compile`: its inputs, stages and generated code."""
