"""`dubito serve`: `predict_table` over HTTP."""
