"""Markov kernels, and the contract that they share."""
