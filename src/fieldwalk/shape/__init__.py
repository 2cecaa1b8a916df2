"""Shape in three dimensions from one picture.

A drawing goes from its `ink` through `lines` or `curves` to a `sketch` of each object, whose depths `lifting` samples
under a `prior`. Its points are complex numbers, x + iy, so that dividing by a direction turns into its frame.
A `photograph` has a package of its own.
"""
