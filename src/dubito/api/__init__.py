"""From settings and data to a model, and the scikit-learn estimators around it."""
