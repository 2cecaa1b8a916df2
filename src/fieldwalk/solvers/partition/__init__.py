"""Minimum-cost multicut: contraction, local moves, and bounds from cycle inequalities."""
