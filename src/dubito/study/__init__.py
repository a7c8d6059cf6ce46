"""Scoring models under shift: one at a time, or a grid of methods and seeds."""
