"""Comparing methods under shift: a grid of methods, seeds and shift levels."""
