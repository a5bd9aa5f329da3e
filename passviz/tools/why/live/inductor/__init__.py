"""Follows Inductor's pattern matcher, to say why no pattern rewrote a node."""
