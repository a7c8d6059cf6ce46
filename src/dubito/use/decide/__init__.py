"""`decide`: an action for each row, or deferral to a person."""
