"""`scl_open`: SCL with an open list of attributes, for matrices of any figures.

On the host, `segmentation` cuts panels into pieces, `pieces` measures them, and `views` groups them.
Inside `jit`, `attributes` compares the panels in each view, `relations` and `parts` turn the
comparisons into hypotheses, and `network` weighs those.
"""
