"""The checks of a finished ExecuTorch program. No other live check needs ExecuTorch."""
