"""Running a model elsewhere."""
