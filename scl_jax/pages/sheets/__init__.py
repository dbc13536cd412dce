"""Finds a puzzle's panels in a picture of all of it. This needs OpenCV, and no model."""
