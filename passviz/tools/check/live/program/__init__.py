"""Checks a finished ExecuTorch program. No other live check needs ExecuTorch."""
