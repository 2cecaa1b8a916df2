"""Variable elimination on a block of sites, given the labels of the rest.

Each bucket of the plan adds up its input tables, and removes its own site x to leave a message over its separator s:

    m(s) = −T · log Σ_x exp(−Σ_i input_i(x, s) / T),

which is the minimum over x at T = 0. Labels are then drawn, or marginals found, in the reverse order.
All tables hold costs, in float64, so nothing underflows. `beta` is 1 / T, and may be infinite.
"""

from typing import NamedTuple

import numpy as np

from fieldwalk.compute.aliases import Array
from fieldwalk.compute.jit import inline, routine
from fieldwalk.compute.random import scalar_uniform
from fieldwalk.compute.workers import stopped
from fieldwalk.models.costs import FORBIDDEN
from fieldwalk.solvers.elimination_plan import (
    AXIS_SITE,
    AXIS_STRIDE,
    FIRST_AXIS,
    ORIGIN,
    STOP_AXIS,
    Plan,
)
from fieldwalk.solvers.elimination_terms import Tables

_MAX_EXPONENT = 40.0  # Beside odds of 1, those below exp(−40) are lost in float64.
_MIN_PROBABILITY = 1e-30  # A separator's labelling that is less likely adds nothing to a marginal, and is skipped.
_ENTRIES_PER_STOP_CHECK = 4096


class EliminationWorkspace(NamedTuple):
    """The workspace of an elimination."""

    tables: Array
    """The factors, then the messages."""
    cursors: Array
    """For each input of the current bucket, its entry in `tables` for label 0 of the bucket's own site."""
    member_labels: Array
    """The separator's labelling at which the cursors point, by position in the clique."""
    odds: Array
    """For each label of the bucket's own site: first its cost, and then its odds."""


def make_elimination_workspace(terms: Tables, plan: Plan) -> EliminationWorkspace:
    tables = np.empty(plan.n_factor_entries + plan.max_message_entries)
    tables[: plan.n_factor_entries] = terms.factors.values
    return EliminationWorkspace(
        tables=tables,
        cursors=np.zeros(plan.max_length, np.int64),
        member_labels=np.zeros(plan.max_length, np.int64),
        odds=np.zeros(plan.max_length),
    )


# The innermost loops index with unsigned integers, so that Numba omits its test for a negative index.


@inline
def _set_cursors(plan: Plan, workspace: EliminationWorkspace, bucket: int, labels: Array, n_zeroed: int) -> None:
    """Point each input at `labels`, except that the clique's first `n_zeroed` members take label 0."""
    first_input = plan.inputs[bucket]
    n_inputs = plan.inputs[bucket + 1] - first_input
    for i in range(n_inputs):
        row = first_input + i
        entry = plan.input_tables[row, ORIGIN]
        for axis in range(plan.input_tables[row, FIRST_AXIS], plan.input_tables[row, STOP_AXIS]):
            entry += labels[plan.input_axes[axis, AXIS_SITE]] * plan.input_axes[axis, AXIS_STRIDE]
        workspace.cursors[i] = entry
    for member in range(n_zeroed):
        label = labels[plan.members[plan.cliques[bucket] + member]]
        first_stride = plan.first_strides[bucket] + member * n_inputs
        workspace.member_labels[member] = 0
        for i in range(n_inputs):
            workspace.cursors[i] -= label * plan.strides[first_stride + i]


@inline
def _advance_cursors(plan: Plan, workspace: EliminationWorkspace, bucket: int) -> None:
    """Move on to the separator's next labelling, counting with its first site as the lowest digit."""
    n_inputs = plan.inputs[bucket + 1] - plan.inputs[bucket]
    first_member = plan.cliques[bucket]
    for member in range(1, plan.cliques[bucket + 1] - first_member):
        workspace.member_labels[member] += 1
        n_labels = plan.sizes[plan.members[first_member + member]]
        carries = workspace.member_labels[member] >= n_labels
        label_change = 1 - n_labels if carries else 1
        first_stride = np.uint64(plan.first_strides[bucket] + member * n_inputs)
        for i in range(np.uint64(n_inputs)):
            workspace.cursors[i] += label_change * plan.strides[first_stride + i]
        if not carries:
            return
        workspace.member_labels[member] = 0


@inline
def _sum_inputs(plan: Plan, workspace: EliminationWorkspace, bucket: int, n_labels: int) -> float:
    """Put the cost of each label of the bucket's own site in `odds`, and return the minimum."""
    n_inputs = np.uint64(plan.inputs[bucket + 1] - plan.inputs[bucket])
    first_stride = np.uint64(plan.first_strides[bucket])
    min_cost = np.inf
    for label in range(n_labels):
        cost = 0.0
        for i in range(n_inputs):
            entry = workspace.cursors[i] + label * plan.strides[first_stride + i]
            cost += workspace.tables[np.uint64(entry)]
        workspace.odds[label] = cost
        min_cost = min(cost, min_cost)
    return min_cost


@inline
def _costs_to_odds(values: Array, n_labels: int, min_cost: float, beta: float) -> float:
    """Replace each cost with exp(−beta · (cost − min_cost)), and return their sum."""
    total = 0.0
    for label in range(n_labels):
        exponent = (values[label] - min_cost) * beta
        if values[label] == min_cost:  # The exponent is NaN if beta is infinite.
            values[label] = 1.0
        elif exponent < _MAX_EXPONENT:
            values[label] = np.exp(-exponent)
        else:
            values[label] = 0.0
        total += values[label]
    return total


@inline
def _conditional_odds(
    plan: Plan, workspace: EliminationWorkspace, bucket: int, n_labels: int, labels: Array, beta: float
) -> float:
    """Fill `odds` for the bucket's own site, given the other sites' `labels`, and return their sum."""
    _set_cursors(plan, workspace, bucket, labels, n_zeroed=1)
    min_cost = _sum_inputs(plan, workspace, bucket, n_labels)
    return _costs_to_odds(workspace.odds, n_labels, min_cost, beta)


@routine
def eliminate(
    task_counters: Array, plan: Plan, workspace: EliminationWorkspace, block: int, labels: Array, beta: float
) -> float:
    """Work out a block's messages. Return the block's free energy, or NaN if the call is abandoned."""
    free_energy = 0.0
    message_offset = plan.n_factor_entries - plan.messages[plan.blocks[block]]
    for bucket in range(plan.blocks[block], plan.blocks[block + 1]):
        n_members = plan.cliques[bucket + 1] - plan.cliques[bucket]
        n_labels = plan.sizes[plan.members[plan.cliques[bucket]]]
        first_entry = message_offset + plan.messages[bucket]
        stop_entry = message_offset + plan.messages[bucket + 1]
        _set_cursors(plan, workspace, bucket, labels, n_members)
        for entry in range(first_entry, stop_entry):
            if entry % _ENTRIES_PER_STOP_CHECK == 0 and stopped(task_counters):
                return np.nan
            min_cost = _sum_inputs(plan, workspace, bucket, n_labels)
            message = min_cost
            if beta < np.inf and min_cost < FORBIDDEN:
                total_odds = _costs_to_odds(workspace.odds, n_labels, min_cost, beta)
                if total_odds > 1:
                    message = min_cost - np.log(total_odds) / beta
            workspace.tables[entry] = message
            _advance_cursors(plan, workspace, bucket)
        if n_members == 1:  # With no separator, the message is the free energy of a connected part of the block.
            free_energy += workspace.tables[first_entry]
    return free_energy


@routine
def draw_block(
    plan: Plan,
    workspace: EliminationWorkspace,
    block: int,
    labels: Array,
    old: Array,
    beta: float,
    shift: float,
    key: np.uint64,
    tally: Array,
) -> None:
    """Draw a block's labels from its messages, each by inverting its conditional distribution at some quantile.

    If `shift` is 0, the quantile is uniform. Otherwise it is drawn among those that give the `old` label, given the
    `old` labels of the rest, and is then shifted cyclically by `shift`.
    Each site's conditional distribution is added to `tally`, if that has rows.
    """
    odds = workspace.odds
    for bucket in range(plan.blocks[block + 1] - 1, plan.blocks[block] - 1, -1):
        site = plan.members[plan.cliques[bucket]]
        n_labels = plan.sizes[site]
        quantile = scalar_uniform(key, site)
        if shift != 0:
            old_total = _conditional_odds(plan, workspace, bucket, n_labels, old, beta)
            old_label = old[site]
            if odds[old_label] > 0:
                cumulative = quantile * odds[old_label]
                for label in range(old_label):
                    cumulative += odds[label]
                quantile = (cumulative / old_total + shift) % 1.0

        total = _conditional_odds(plan, workspace, bucket, n_labels, labels, beta)
        remaining = quantile * total
        for label in range(n_labels):
            if odds[label] > 0 and remaining >= 0:
                labels[site] = label
                remaining -= odds[label]
            if len(tally):
                tally[site, label] += odds[label] / total


@routine
def find_marginals(
    task_counters: Array,
    plan: Plan,
    workspace: EliminationWorkspace,
    labels: Array,
    beta: float,
    separator_marginals: Array,
    marginals: Array,
) -> None:
    """Fill `marginals` from the messages of a plan of one block.

    A clique's marginal is p(s) · p(x | s). Summing it gives that of the site x, and that of the separator of each
    bucket that sent a message here. `separator_marginals` starts as zeros, and is indexed like the messages.
    """
    odds = workspace.odds
    for bucket in range(plan.blocks[1] - 1, -1, -1):
        n_members = plan.cliques[bucket + 1] - plan.cliques[bucket]
        n_inputs = plan.inputs[bucket + 1] - plan.inputs[bucket]
        site = plan.members[plan.cliques[bucket]]
        n_labels = plan.sizes[site]
        first_stride = plan.first_strides[bucket]
        _set_cursors(plan, workspace, bucket, labels, n_members)
        for entry in range(plan.messages[bucket], plan.messages[bucket + 1]):
            if entry % _ENTRIES_PER_STOP_CHECK == 0 and stopped(task_counters):
                return
            separator_probability = separator_marginals[entry] if n_members > 1 else 1.0
            if separator_probability > _MIN_PROBABILITY:
                min_cost = _sum_inputs(plan, workspace, bucket, n_labels)
                scale = separator_probability / _costs_to_odds(odds, n_labels, min_cost, beta)
                for label in range(n_labels):
                    probability = scale * odds[label]
                    marginals[site, label] += probability
                    for i in range(n_inputs):
                        message_entry = workspace.cursors[i] - plan.n_factor_entries
                        if message_entry >= 0:  # The input is a message, and not a factor.
                            separator_marginals[message_entry + label * plan.strides[first_stride + i]] += probability
            _advance_cursors(plan, workspace, bucket)
