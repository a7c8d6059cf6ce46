"""`explain`: what each column, word or region does to a prediction."""
