"""Dropout that stays on at prediction, with its passes as members."""
