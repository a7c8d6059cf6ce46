"""A user's own modules."""
