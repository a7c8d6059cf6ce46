"""`estimate` and `monitor`: how well a model does without labels, period by period."""
