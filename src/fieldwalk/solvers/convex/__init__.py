"""Pairwise costs that are convex in the difference of labels: their recognition, and the exact methods for them."""
