"""`passviz accuracy`: the layers in which quantization loses the accuracy, and a tried fix."""
