"""Distributions over one network's weights: from its trajectory, or learned or masked."""
