"""The jumps of the chain. Each leaves the posterior of `energy.py` as it is."""
