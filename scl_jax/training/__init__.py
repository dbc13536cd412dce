"""The compiled steps, the optimisers and the host's loop."""
