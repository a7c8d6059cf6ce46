"""From settings and data to a model, its file, and the scikit-learn estimators around it."""
