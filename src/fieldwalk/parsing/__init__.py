"""Data-driven MCMC on pictures: regions, the objects in front of them, and shape."""
