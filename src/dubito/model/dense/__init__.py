"""Fitting and calibrating a model that answers for each pixel or word, and its tables."""
