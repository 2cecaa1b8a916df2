"""Models: their input checks, and the form in which kernels see them."""
