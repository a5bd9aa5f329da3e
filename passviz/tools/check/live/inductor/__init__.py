"""The live checks of `torch.compile`, whose graphs mutate, alias and draw in Inductor's own way."""
