"""Members that train together, under a penalty or a rule that pushes them apart."""
