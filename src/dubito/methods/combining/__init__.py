"""Heterogeneous members, scikit-learn's among them, and ways to weigh them."""
