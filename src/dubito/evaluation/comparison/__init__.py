"""Models compared under shift: the cells of scores, and their report."""
