"""Scores, examples and the report for a model that answers for each pixel or word."""
