"""What is kept on disk: run folders, checkpoints, weights and tables."""
