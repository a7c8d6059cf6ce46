"""One model on labelled rows: what `dubito evaluate` prints, and its report."""
