"""Random changes to inputs: augmentations, and stand-in shifts."""
