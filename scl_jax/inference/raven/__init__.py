"""Says in words which rules a puzzle follows, and whether its answer can be trusted."""
