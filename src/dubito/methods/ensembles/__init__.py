"""Independent members, which differ in their seeds, rows, augmentations or views."""
