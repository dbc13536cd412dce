"""Using a trained model: loading it, solving, evaluating and explaining."""
