"""One network that learns an ensemble."""
