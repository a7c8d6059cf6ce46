"""Whether new rows resemble the training rows: one by one, and as a batch."""
