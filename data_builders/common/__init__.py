"""What the TFDS builders share."""
