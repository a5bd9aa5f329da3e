"""Traces Inductor's pattern matcher, to explain why no pattern rewrote a node."""
