"""Pairwise costs as kernels see them. `operations` is the contract, and each other file is one kind of cost."""

from fieldwalk.models.costs.distance import LinearCost, QuadraticCost
from fieldwalk.models.costs.operations import (
    FORBIDDEN,
    VECTORS_PER_LINK,
    Cost,
    Link,
    add_links,
    add_row,
    cumulate_odds,
    min_message,
    min_pair_term,
    pair_cost,
    soft_message,
    store_link,
    sum_message,
    workspace_size,
)
from fieldwalk.models.costs.potts import PottsCost
from fieldwalk.models.costs.shifted import ShiftedCost
from fieldwalk.models.costs.table import TableCost

__all__ = [
    "FORBIDDEN",
    "VECTORS_PER_LINK",
    "Cost",
    "LinearCost",
    "Link",
    "PottsCost",
    "QuadraticCost",
    "ShiftedCost",
    "TableCost",
    "add_links",
    "add_row",
    "cumulate_odds",
    "min_message",
    "min_pair_term",
    "pair_cost",
    "soft_message",
    "store_link",
    "sum_message",
    "workspace_size",
]
