"""Draws the missing panel of any figures, from the parts of the context.

`layers` splits the context into layers, and guesses what each should show. `painting` makes those
guesses into panels, and `search` lets `scl_open` choose among them.
"""
