"""Predictive distributions: their likelihoods, their calibration and their scores."""
