"""The scores. `dubito.metrics` is their public face."""
