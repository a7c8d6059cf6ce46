"""Recording a training step once, and replaying it with no work on the host."""
