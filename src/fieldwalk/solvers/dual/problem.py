"""A minimisation problem with its dual variables, and the smaller problems that are cut from it.

The energy is Σ θ_s(x_s) + Σ θ_f(x_f), over sites s and factors f. A *slot* is one site's place in one factor, and has a
dual variable λ for each of the site's labels. Whatever those are, the energy is also the sum of the *reduced costs*

    θ_s(a) + Σ_f λ_fs(a)    and    θ_f(x_f) − Σ_s λ_fs(x_s),

so the sum of their minima is a lower bound. The highest such bound is that of the linear relaxation.

Each site lists only the labels that it has left. A *choice* is a position in those lists, joined end to end, and a
labelling is a choice for each site. Tables are never copied: a smaller problem reads those of the model.
"""

from math import inf
from typing import NamedTuple

import numpy as np

from fieldwalk.compute.aliases import Array
from fieldwalk.compute.jit import kernel
from fieldwalk.models.costs import FORBIDDEN
from fieldwalk.solvers.rounding import EPSILON, SUM_ROUNDING
from fieldwalk.solvers.union_find import find_root


class Problem(NamedTuple):
    """Every integer is an int64, and every cost a float64. In a `…_starts`, entries i and i + 1 delimit item i."""

    choice_starts: Array
    labels: Array
    """Each choice's label in the model."""
    unary: Array
    """Each choice's cost. It becomes `inf` once the choice is ruled out."""

    slot_starts: Array
    """The slots of each factor."""
    origins: Array
    weights: Array
    values: Array
    """A factor costs `weight · values[origin + Σ stride · label]`. No value is negative, and no weight is zero."""

    sites: Array
    """The site of each slot."""
    strides: Array
    factors: Array
    dual_starts: Array
    duals: Array
    """They are 0 at a site with one choice, which is called *fixed*. A choice that is ruled out may have −inf."""

    site_slot_starts: Array
    site_slots: Array


class Part(NamedTuple):
    """A problem that is cut from another, and where its sites and choices are in that."""

    problem: Problem
    sites: Array
    choices: Array


def starts_of(sizes: Array) -> Array:
    starts = np.zeros(len(sizes) + 1, np.int64)
    np.cumsum(sizes, out=starts[1:])
    return starts


def members(starts: Array, items: Array) -> Array:
    """The ranges of some items, end to end."""
    sizes = starts[items + 1] - starts[items]
    new_starts = starts_of(sizes)
    return np.arange(new_starts[-1]) + np.repeat(starts[items] - new_starts[:-1], sizes)


def count_choices(problem: Problem) -> Array:
    return problem.choice_starts[1:] - problem.choice_starts[:-1]


def assemble(
    sizes: Array,
    labels: Array,
    unary: Array,
    orders: Array,
    origins: Array,
    weights: Array,
    values: Array,
    sites: Array,
    strides: Array,
) -> Problem:
    """A problem whose duals are zero, given each site's number of choices and each factor's number of sites."""
    dual_starts = starts_of(sizes[sites])
    return Problem(
        choice_starts=starts_of(sizes),
        labels=labels,
        unary=unary,
        slot_starts=starts_of(orders),
        origins=origins,
        weights=weights,
        values=values,
        sites=sites,
        strides=strides,
        factors=np.repeat(np.arange(len(orders)), orders),
        dual_starts=dual_starts,
        duals=np.zeros(dual_starts[-1]),
        site_slot_starts=starts_of(np.bincount(sites, minlength=len(sizes))),
        site_slots=np.argsort(sites, kind="stable"),
    )


def factor_costs(problem: Problem, labelling: Array) -> Array:
    offsets = problem.strides * problem.labels[labelling][problem.sites]
    return problem.weights * problem.values[problem.origins + np.add.reduceat(offsets, problem.slot_starts[:-1])]


def upper_energy(problem: Problem, labelling: Array) -> float:
    """A labelling's energy, rounded up."""
    terms = np.concatenate([problem.unary[labelling], factor_costs(problem, labelling)])
    return float(terms.sum() + SUM_ROUNDING * abs(terms).sum())


@kernel
def _inherit(whole: Problem, part: Part, slots: Array, magnitudes: Array) -> None:
    """Copy the duals of the part's `slots`, and add those of the whole's other slots to its unary costs."""
    new = part.problem
    for new_site, site in enumerate(part.sites):
        first_choice = whole.choice_starts[site]
        if whole.choice_starts[site + 1] == first_choice + 1:
            continue
        first = new.choice_starts[new_site]
        stop = new.choice_starts[new_site + 1]
        next_inside = new.site_slot_starts[new_site]  # Both problems list a site's slots in ascending order.
        n_outside = 0
        for slot in whole.site_slots[whole.site_slot_starts[site] : whole.site_slot_starts[site + 1]]:
            source = whole.dual_starts[slot] - first_choice
            if next_inside < new.site_slot_starts[new_site + 1] and slots[new.site_slots[next_inside]] == slot:
                target = new.dual_starts[new.site_slots[next_inside]] - first
                next_inside += 1
                if stop > first + 1:
                    for choice in range(first, stop):
                        new.duals[target + choice] = whole.duals[source + part.choices[choice]]
            else:
                n_outside += 1
                for choice in range(first, stop):
                    dual = whole.duals[source + part.choices[choice]]
                    new.unary[choice] += dual
                    magnitudes[choice] += abs(dual)
        for choice in range(first, stop):
            new.unary[choice] -= 2 * n_outside * EPSILON * magnitudes[choice]


def cut_out(problem: Problem, factors: Array, sites: Array | None = None) -> Part:
    """Some factors, in ascending order, with their sites and the choices that are not ruled out.

    The duals of the other factors join the unary costs, rounded down. So the part's energy is at most the sum of the
    reduced costs of its terms. Every site must have a choice left.
    """
    slots = members(problem.slot_starts, factors)
    if sites is None:
        sites = np.unique(problem.sites[slots])
    choices = members(problem.choice_starts, sites)
    choices = choices[problem.unary[choices] < inf]
    sizes = np.diff(np.searchsorted(choices, problem.choice_starts[sites]), append=len(choices))
    smaller = assemble(
        sizes=sizes,
        labels=problem.labels[choices],
        unary=problem.unary[choices],
        orders=problem.slot_starts[factors + 1] - problem.slot_starts[factors],
        origins=problem.origins[factors],
        weights=problem.weights[factors],
        values=problem.values,
        sites=np.searchsorted(sites, problem.sites[slots]),
        strides=problem.strides[slots],
    )
    part = Part(smaller, sites, choices)
    _inherit(problem, part, slots, abs(smaller.unary))
    return part


def labelling_in(part: Part, labelling: Array) -> Array:
    """A labelling of the whole as one of the part. A site whose choice the part lacks takes another."""
    choices = np.searchsorted(part.choices, labelling[part.sites])
    return np.minimum(choices, part.problem.choice_starts[1:] - 1)


@kernel
def _join(problem: Problem, factors: Array, is_linking: Array, parents: Array, pieces: Array) -> None:
    for i, factor in enumerate(factors):
        for site in problem.sites[problem.slot_starts[factor] : problem.slot_starts[factor + 1]]:
            if is_linking[site]:
                root = find_root(parents, site)
                if pieces[i] < 0:
                    pieces[i] = root
                parents[root] = pieces[i]
    for site in range(len(parents)):
        parents[site] = find_root(parents, site)
    for i in range(len(pieces)):
        if pieces[i] >= 0:
            pieces[i] = parents[pieces[i]]


def connected_pieces(problem: Problem, factors: Array, is_linking: Array) -> tuple[Array, Array]:
    """Join some factors wherever they share a linking site. Each piece is named by one of its sites.

    Return the piece of every site, and of each of the `factors`. One that has no linking site gets −1.
    """
    site_pieces = np.arange(len(is_linking))
    factor_pieces = np.full(len(factors), -1)
    _join(problem, factors, is_linking, site_pieces, factor_pieces)
    return site_pieces, factor_pieces


def merge(problem: Problem, labelling: Array, rival: Array) -> Array:
    """`labelling`, with each connected piece in which `rival` differs from it and lowers its energy."""
    differs = labelling != rival
    if not differs.any():
        return labelling

    def capped_costs(choices: Array) -> Array:
        return np.minimum(np.concatenate([problem.unary[choices], factor_costs(problem, choices)]), FORBIDDEN)

    site_pieces, factor_pieces = connected_pieces(problem, np.arange(len(problem.origins)), differs)
    pieces = np.concatenate([site_pieces, factor_pieces]) + 1  # Bin 0 takes the factors that do not change.
    changes = np.bincount(pieces, capped_costs(rival) - capped_costs(labelling))
    return np.where(changes[site_pieces + 1] < 0, rival, labelling)
