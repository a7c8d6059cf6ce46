"""From what users hold, and from named data sets, to encoded rows."""
