"""Fitting confidence to held-out rows: temperatures and conformal scores."""
