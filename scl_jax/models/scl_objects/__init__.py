"""`scl_objects`: a model that finds its objects, wherever they are."""
