"""A row is judged by how the model did on held-out rows that were as new to it as this one is."""
