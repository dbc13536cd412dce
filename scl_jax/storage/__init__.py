"""What is kept on disk: run folders, checkpoints, curves and weights."""
