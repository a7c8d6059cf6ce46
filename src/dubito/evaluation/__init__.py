"""Scoring fitted models, on data as it is and under shift."""
