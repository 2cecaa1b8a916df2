"""Minimising and sampling: what drives the samplers and solvers, and judges their results."""
