"""From what users hold to encoded rows."""
