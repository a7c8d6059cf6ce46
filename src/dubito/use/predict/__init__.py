"""From raw rows to calibrated distributions, sets and intervals."""
