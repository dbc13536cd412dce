"""Faster forms of the authors' network. Each has the plain form's weights, and its results."""
