"""`scl_open`: SCL with an open list of attributes, for matrices of any figures.

On the host, `segmentation` cuts panels into `pieces`, and `layers` groups those into `views`.
Inside `jit`, `attributes` compares the panels in each view, `fitting` and `parts` try the
`relations` on them, and `network` weighs the `hypotheses` that result.
"""
