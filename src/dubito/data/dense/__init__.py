"""Rows that have a target for each pixel or word."""
