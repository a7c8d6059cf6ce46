"""Changes to test data. `dubito.shifts` is their public face."""
