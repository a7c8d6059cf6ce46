"""Running several copies of an unmodified module as one batched computation."""
