"""Sharing the members among processes."""
