"""The plan of a variable elimination: which tables meet in each bucket, and how each is indexed.

Each site in turn has a bucket: the factors and earlier messages in which it is the first site to be eliminated. The
bucket's clique is its own site followed by its separator, the other sites of the block that those tables mention.
The plan is stored as flat arrays, for the kernels in `elimination`.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from fieldwalk.compute.aliases import Array
from fieldwalk.compute.deadline import OutOfTime
from fieldwalk.compute.jit import inline, kernel
from fieldwalk.compute.workers import WorkerPool, stopped
from fieldwalk.models.checks import check_memory
from fieldwalk.models.factors import Factors
from fieldwalk.solvers.elimination_graph import MAX_NEIGHBOURS
from fieldwalk.solvers.elimination_terms import Tables

# The columns of `Plan.input_tables`, and those of `Plan.input_axes`
ORIGIN, FIRST_AXIS, STOP_AXIS = range(3)
AXIS_SITE, AXIS_STRIDE = range(2)

_NONE = -1  # In place of a bucket
_WORK_PER_INPUT = 100  # Very roughly, in nanoseconds
_WORD_BYTES = 8
_WORDS_PER_BUCKET = 10  # Its ranges, and the counts that they are made from


class Plan(NamedTuple):
    """The buckets of some blocks. In each of the first four arrays, entries i and i + 1 delimit a range.

    All tables lie in one flat array: the factors, and then the messages of the block that is being eliminated.
    """

    blocks: Array
    """The range of each block's buckets."""
    cliques: Array
    """The range of each bucket's entries in `members`."""
    inputs: Array
    """The range of each bucket's rows in `input_tables`."""
    messages: Array
    """The range of the entries of each bucket's message, counted through all blocks."""
    members: Array
    """Each bucket's own site, then its separator. The message's index varies fastest with the first of those."""
    input_tables: Array
    """For each input of a bucket: where its table starts, and the range of its rows in `input_axes`."""
    input_axes: Array
    """For each axis of an input: the site that indexes it, and its stride."""
    strides: Array
    """For each bucket, a (members, inputs) matrix, with 0 where an input does not depend on a member."""
    first_strides: Array
    """Where each bucket's matrix starts."""
    sizes: Array
    """Each site's number of labels."""
    n_factor_entries: int
    max_message_entries: int
    """In all the messages of any one block."""
    max_length: int
    """The greatest number of labels, inputs or members in any bucket."""


class _Buckets(NamedTuple):
    """What meets in each bucket. `blocks`, `cliques`, `inputs` and `members` are as in `Plan`."""

    sites: Array
    """Each bucket's own site."""
    blocks: Array
    cliques: Array
    inputs: Array
    members: Array
    sources: Array
    """For each input: its factor f, or ~b for the message of bucket b."""


class _Workspace(NamedTuple):
    bucket_of: Array
    """Each site's bucket in the latest block that has it."""
    last_clique: Array
    """The latest bucket whose clique has each site."""
    first_senders: Array
    next_senders: Array
    """With `first_senders`, a linked list for each bucket of those that send it a message, latest first."""


@inline
def _add_member(buckets: _Buckets, workspace: _Workspace, bucket: int, site: int) -> None:
    """Add a site to a clique that is kept in the order of elimination, if it is in the block and not there yet."""
    if workspace.bucket_of[site] < bucket or workspace.last_clique[site] == bucket:
        return
    workspace.last_clique[site] = bucket
    place = buckets.cliques[bucket + 1]
    buckets.cliques[bucket + 1] += 1
    while (
        place > buckets.cliques[bucket] and workspace.bucket_of[buckets.members[place - 1]] > workspace.bucket_of[site]
    ):
        buckets.members[place] = buckets.members[place - 1]
        place -= 1
    buckets.members[place] = site


@inline
def _add_input(buckets: _Buckets, bucket: int, source: int) -> None:
    buckets.sources[buckets.inputs[bucket + 1]] = source
    buckets.inputs[bucket + 1] += 1


@kernel
def _fill_buckets(
    task_counters: Array,
    worker: int,
    factors: Factors,
    factor_starts: Array,
    site_factors: Array,
    buckets: _Buckets,
    workspace: _Workspace,
) -> None:
    """Put each factor that touches a block, and each message, in the bucket of the first of its sites to go."""
    for block in range(len(buckets.blocks) - 1):
        if stopped(task_counters):
            return
        first_bucket = buckets.blocks[block]
        for bucket in range(first_bucket, buckets.blocks[block + 1]):
            workspace.bucket_of[buckets.sites[bucket]] = bucket

        for bucket in range(first_bucket, buckets.blocks[block + 1]):
            if stopped(task_counters):
                return
            site = buckets.sites[bucket]
            buckets.cliques[bucket + 1] = buckets.cliques[bucket]
            buckets.inputs[bucket + 1] = buckets.inputs[bucket]
            for factor in site_factors[factor_starts[site] : factor_starts[site + 1]]:
                scope = factors.sites[factors.starts[factor] : factors.starts[factor + 1]]
                is_taken = False
                for other in scope:
                    is_taken |= first_bucket <= workspace.bucket_of[other] < bucket
                if not is_taken:
                    _add_input(buckets, bucket, factor)
                    for other in scope:
                        _add_member(buckets, workspace, bucket, other)

            sender = workspace.first_senders[bucket]
            while sender != _NONE:
                _add_input(buckets, bucket, ~sender)
                for member in range(buckets.cliques[sender] + 1, buckets.cliques[sender + 1]):
                    _add_member(buckets, workspace, bucket, buckets.members[member])
                sender = workspace.next_senders[sender]

            first_of_separator = buckets.cliques[bucket] + 1
            if first_of_separator < buckets.cliques[bucket + 1]:
                receiver = workspace.bucket_of[buckets.members[first_of_separator]]
                workspace.next_senders[bucket] = workspace.first_senders[receiver]
                workspace.first_senders[receiver] = bucket


@inline
def _add_axis(plan: Plan, bucket: int, row: int, site: int, stride: int) -> None:
    """Give the input in a row of `input_tables` one more axis."""
    axis = plan.input_tables[row, STOP_AXIS]
    plan.input_tables[row, STOP_AXIS] += 1
    plan.input_axes[axis, AXIS_SITE] = site
    plan.input_axes[axis, AXIS_STRIDE] = stride
    n_inputs = plan.inputs[bucket + 1] - plan.inputs[bucket]
    for member in range(plan.cliques[bucket + 1] - plan.cliques[bucket]):
        if plan.members[plan.cliques[bucket] + member] == site:
            plan.strides[plan.first_strides[bucket] + member * n_inputs + row - plan.inputs[bucket]] = stride


@kernel
def _index_inputs(task_counters: Array, worker: int, factors: Factors, sources: Array, plan: Plan) -> None:
    """Fill the plan's `input_tables`, `input_axes` and `strides`."""
    for block in range(len(plan.blocks) - 1):
        message_offset = plan.n_factor_entries - plan.messages[plan.blocks[block]]
        for bucket in range(plan.blocks[block], plan.blocks[block + 1]):
            if stopped(task_counters):
                return
            for row in range(plan.inputs[bucket], plan.inputs[bucket + 1]):
                first_axis = plan.input_tables[row - 1, STOP_AXIS] if row else 0
                plan.input_tables[row, FIRST_AXIS] = first_axis
                plan.input_tables[row, STOP_AXIS] = first_axis
                if sources[row] >= 0:
                    factor = sources[row]
                    plan.input_tables[row, ORIGIN] = factors.origins[factor]
                    for i in range(factors.starts[factor], factors.starts[factor + 1]):
                        _add_axis(plan, bucket, row, factors.sites[i], factors.strides[i])
                else:
                    sender = ~sources[row]
                    plan.input_tables[row, ORIGIN] = message_offset + plan.messages[sender]
                    stride = 1
                    for site in plan.members[plan.cliques[sender] + 1 : plan.cliques[sender + 1]]:
                        _add_axis(plan, bucket, row, site, stride)
                        stride *= plan.sizes[site]


def _range_limits(lengths: Array) -> Array:
    """Entries i and i + 1 delimit range i, when ranges of these lengths follow one another."""
    return np.concatenate([np.zeros(1, np.int64), np.cumsum(lengths, dtype=np.int64)])


def _find_buckets(terms: Tables, blocks: Sequence[Array], pool: WorkerPool) -> _Buckets:
    sites = np.concatenate([np.zeros(0, np.int64), *blocks])
    n_buckets = len(sites)
    max_inputs = int(np.diff(terms.factor_starts)[sites].sum()) + n_buckets
    buckets = _Buckets(
        sites=sites,
        blocks=_range_limits(np.array([len(block) for block in blocks])),
        cliques=np.zeros(n_buckets + 1, np.int64),
        inputs=np.zeros(n_buckets + 1, np.int64),
        members=np.empty(n_buckets * (MAX_NEIGHBOURS + 1), np.int64),  # Only what is written takes memory.
        sources=np.empty(max_inputs, np.int64),
    )
    workspace = _Workspace(
        bucket_of=np.full(len(terms.sizes), _NONE),
        last_clique=np.full(len(terms.sizes), _NONE),
        first_senders=np.full(n_buckets, _NONE),
        next_senders=np.full(n_buckets, _NONE),
    )
    arguments = (terms.factors, terms.factor_starts, terms.site_factors, buckets, workspace)
    if not pool.run(_fill_buckets, *arguments, work=_WORK_PER_INPUT * max_inputs, tasks=1):
        raise OutOfTime
    members = buckets.members[: buckets.cliques[-1]].copy()
    return buckets._replace(members=members, sources=buckets.sources[: buckets.inputs[-1]])


def make_plan(terms: Tables, blocks: Sequence[Array], pool: WorkerPool) -> Plan:
    """The plan for `blocks` from `ordering`, which list their sites in order. It may raise `OutOfTime`."""
    buckets = _find_buckets(terms, blocks, pool)
    n_members = np.diff(buckets.cliques)
    n_inputs = np.diff(buckets.inputs)
    clique_entries = np.multiply.reduceat(terms.sizes[buckets.members], buckets.cliques[:-1])
    messages = _range_limits(clique_entries // terms.sizes[buckets.sites])
    max_message_entries = int(np.diff(messages[buckets.blocks]).max(initial=0))
    stride_limits = _range_limits(n_members * n_inputs)

    factor_axes = np.diff(terms.factors.starts)[buckets.sources[buckets.sources >= 0]].sum()
    n_axes = factor_axes + (n_members - 1).sum()
    index_words = 4 * len(buckets.sources) + 2 * n_axes + stride_limits[-1] + len(buckets.members)
    n_words = index_words + _WORDS_PER_BUCKET * len(buckets.sites) + max_message_entries
    check_memory(terms.n_bytes + _WORD_BYTES * n_words, "variable elimination on this model")
    plan = Plan(
        blocks=buckets.blocks,
        cliques=buckets.cliques,
        inputs=buckets.inputs,
        messages=messages,
        members=buckets.members,
        input_tables=np.empty((len(buckets.sources), 3), np.int64),
        input_axes=np.empty((n_axes, 2), np.int64),
        strides=np.zeros(stride_limits[-1], np.int64),
        first_strides=stride_limits[:-1],
        sizes=terms.sizes,
        n_factor_entries=len(terms.factors.values),
        max_message_entries=max_message_entries,
        max_length=int(max(terms.sizes.max(), n_inputs.max(initial=0), n_members.max(initial=0))),
    )
    work = _WORK_PER_INPUT * len(buckets.sources)
    if not pool.run(_index_inputs, terms.factors, buckets.sources, plan, work=work, tasks=1):
        raise OutOfTime
    return plan
