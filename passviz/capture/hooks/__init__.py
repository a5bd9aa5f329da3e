"""Where the recorder attaches to torch, torchao and ExecuTorch.

All knowledge of their private names is here. A name that has moved is reported in the trace.
"""
