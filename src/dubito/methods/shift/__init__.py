"""Methods that prepare for distribution shift on stand-in shifts."""
