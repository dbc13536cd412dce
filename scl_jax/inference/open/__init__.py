"""The reasoner for matrices of any figures, which runs `scl_open`."""
