"""The compiled steps, the host loop, checkpoints and metrics."""
