"""What a model is asked to do. Each task has its loss, its metrics and its predictions."""
