"""Fitting a model to where it is used, from rows that have no labels."""
