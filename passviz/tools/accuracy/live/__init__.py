"""The half of `accuracy` that runs the float and the quantized graphs, and quantizes again."""
