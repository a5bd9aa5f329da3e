"""Stops a lowering in the debugger: at a step, at a failure, or at the user's `breakpoint()`."""
