"""`passviz accuracy`: finds the layers that lose accuracy to quantization, and tests a fix."""
