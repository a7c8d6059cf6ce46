"""Machinery that the methods are built from."""
