"""`estimate`: how well a model does on rows that have no labels."""
