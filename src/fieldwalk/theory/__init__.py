"""Exact analysis of Markov chains that are small enough to write down."""

from fieldwalk.theory.kernels import Chain, independence_sampler, transition_matrix
from fieldwalk.theory.mixing import (
    conductance,
    hitting_time,
    hitting_time_bounds,
    mixing_time,
    slem,
    stationary_law,
    total_variation_bound,
    total_variation_curve,
)
from fieldwalk.theory.testing import expected_cost, order_tests

__all__ = [
    "Chain",
    "conductance",
    "expected_cost",
    "hitting_time",
    "hitting_time_bounds",
    "independence_sampler",
    "mixing_time",
    "order_tests",
    "slem",
    "stationary_law",
    "total_variation_bound",
    "total_variation_curve",
    "transition_matrix",
]
