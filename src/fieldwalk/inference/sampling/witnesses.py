"""The test of the search for modes, by fresh chains that had no part in it.

The search frees the chains from traps and gives them jumps, so their agreement says nothing about what it missed. A
*witness* is a chain from a new start, which runs the same kernel and gets no other help. A mode that a chain leaves
within τ sweeps, and that N sweeps never entered, has a weight of at most about τ / N. So a witness that soon has only
labels that the chains often had has met nothing that matters. One that stays elsewhere is in a trap.

The search claims to have listed every trap that costs little energy per site, so a witness in one that is not on the
list is a *surprise*. A lone surprise is added to the list, and many more witnesses must then meet none. But different
surprises in one place show that the energy is rugged there. They may all be improbable, yet such traps far outnumber
the modes that matter, so they are the easier sign that some of those are missing too.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from fieldwalk.compute.aliases import Array
from fieldwalk.compute.random import draw_key
from fieldwalk.inference.sampling.ensemble import Ensemble, sweep_all
from fieldwalk.inference.sampling.modes import Modes, has_one_mode
from fieldwalk.inference.sampling.posterior import MIN_PATCH_SITES
from fieldwalk.inference.starts import spread_start
from fieldwalk.mcmc.contract import State
from fieldwalk.mcmc.kernels.mode_watch import ModeWatch
from fieldwalk.mcmc.patches import differences
from fieldwalk.models.subfield import with_neighbours

_RARE = 0.05  # A label is rare at a site if the chains gave it less probability.

_FIRST_LOOK = 4  # In sweeps. Each later look is after twice as many.
_PATIENCE = 1 / 2  # The sweeps in which a witness must rejoin the chains, as a share of one chain's
_STALLED_SHARE = 0.9  # A witness has stalled if it keeps this share of its stray sites from one look to the next.
_MIN_STALLED_SWEEPS = 32
_ANNEALING_SHARE = 1 / 32  # Of one chain's sweeps

_MAX_PAIRS = 16  # So many witnesses miss a trap that takes one start in ten 3% of the time.
_EXTREME_PAIR = 2  # This pair starts at the extremes, which favours large patches. The others start at random.
_MAX_WORK_RATIO = 4  # To the chains' work, for a test that keeps meeting surprises


class _Allowance(NamedTuple):
    """Witnesses go in pairs until, since the last surprise, they have had both of these."""

    work_share: float
    """Of the chains' work."""
    effort: float


# The allowance grows with the signs of ruggedness.
_AT_FIRST = _Allowance(work_share=1 / 16, effort=3e7)
_AFTER_A_STALL = _Allowance(work_share=1 / 4, effort=5e8)
_AFTER_A_SURPRISE = _Allowance(work_share=1, effort=2e9)


@dataclass
class _Witness:
    state: State
    is_stray: Array
    """True in each patch of rare labels that it has been in since it started."""


class Witnesses:
    """The witnesses of one run. Any that are trapped go on in the next test, with the patience of a longer run."""

    def __init__(self, ensemble: Ensemble, modes: Modes) -> None:
        self.ensemble = ensemble
        self.modes = modes
        self.model = ensemble.model
        self.run = ensemble.run
        self._has_passed = has_one_mode(self.model, modes.temperature)
        self._trapped: list[_Witness] = []
        self._unlearned: list[_Witness] = []
        """Those that are trapped in a lone surprise which may matter."""
        self._is_surprising = np.zeros(len(self.model.site_mask), bool)
        self._has_stalled = False
        self._lessons: list[tuple[Array, Array]] = []
        """The sites of each `teach`, with their marginals before it."""

    def problems(self, marginals: Array) -> list[str]:
        """Any reason to think that the chains, which agree on these marginals, have missed a mode."""
        if self.have_shifted(marginals):
            return ["the chains found a mode too late to weigh it"]
        if self._has_passed:
            return []
        self._follow(self._trapped, marginals)
        spent = 0
        calm_sweeps: list[int] = []  # Of each pair since the last surprise
        while not (self._trapped or self.run.overdue()):
            if len(calm_sweeps) == _MAX_PAIRS or sum(calm_sweeps) >= self._allowed_sweeps():
                self._has_passed = True
                return []
            if spent > _MAX_WORK_RATIO * self._allowed_sweeps():
                return ["fresh chains still meet traps that the search for other modes missed"]
            sweeps = self._send_pair(marginals, at_extremes=len(calm_sweeps) == _EXTREME_PAIR)
            spent += sweeps
            calm_sweeps = [] if self._trapped else [*calm_sweeps, sweeps]
            self._trapped = [witness for witness in self._trapped if not self._excuse(witness)]

        if self.run.overdue():
            return ["the chains agree, but time ran out while fresh ones were looking for a mode that they missed"]
        site = tuple(map(int, np.argwhere(self.model.crop(self._trapped[0].is_stray))[0]))
        return [f"modes may be missing, as in a rugged energy: a fresh chain stays in a trap at {site}"]

    def teach(self, marginals: Array) -> None:
        """Search again round each lone surprise that may matter, and give the chains its jumps for good."""
        if not self._unlearned:
            return
        is_stray = np.any([witness.is_stray for witness in self._unlearned], axis=0)
        self.modes.learn([witness.state.labels.copy() for witness in self._unlearned], is_stray)
        self.modes.keep_jumps(is_stray)
        self.ensemble.sampler = self.modes.attach(self.ensemble.sampler)
        self._unlearned = []
        index = self.model.crop(is_stray)
        self._lessons.append((index, marginals[index]))

    def have_shifted(self, marginals: Array) -> bool:
        """Whether what the chains were taught has changed their marginals, so that the earlier sweeps bias them."""
        return any(abs(marginals[index] - earlier).sum(axis=1).mean() / 2 > _RARE for index, earlier in self._lessons)

    def restart(self) -> None:
        """Take note that the chains have discarded their sweeps so far."""
        self._lessons = []

    def _excuse(self, witness: _Witness) -> bool:
        """List a trapped witness's surprises if they are lone. Return whether none of its traps is left to matter."""
        if self.run.overdue():
            return False
        self._forget_negligible(witness)  # Its partner may just have been excused from the same trap.
        surroundings = with_neighbours(self.model, witness.is_stray)
        if witness.is_stray.any() and not self._is_surprising[surroundings].any():
            self._is_surprising |= witness.is_stray
            self.modes.list_traps(witness.state.labels)
            self._forget_negligible(witness)
            if witness.is_stray.any():
                self._unlearned.append(witness)
        return not witness.is_stray.any()

    def _allowed_sweeps(self) -> float:
        allowance = _AFTER_A_STALL if self._has_stalled else _AT_FIRST
        if self._is_surprising.any():
            allowance = _AFTER_A_SURPRISE
        chain_sweeps = self.ensemble.total_sweeps * len(self.ensemble.states)
        return max(allowance.work_share * chain_sweeps, allowance.effort / self.ensemble.sampler.effort)

    def _send_pair(self, marginals: Array, at_extremes: bool) -> int:
        """Follow two new witnesses, and return the sweeps that they took."""
        annealing_sweeps = 0
        if at_extremes:
            starts = [spread_start(self.model, self.run, position) for position in (0.0, 1.0)]
        else:
            starts = [spread_start(self.model, self.run) for _ in range(2)]
        if self._has_stalled and not at_extremes:  # A quench may freeze far above the traps that count.
            annealing_sweeps = max(int(_ANNEALING_SHARE * self.ensemble.total_sweeps), _MIN_STALLED_SWEEPS)
            self.modes.anneal(starts, annealing_sweeps)
        pair = [_Witness(State(labels, draw_key(self.run.random)), labels >= 0) for labels in starts]
        self._follow(pair, marginals)
        return sum(annealing_sweeps + witness.state.sweeps for witness in pair)

    def _follow(self, witnesses: list[_Witness], marginals: Array) -> None:
        """Advance `witnesses`, which are of one age, until each has rejoined the chains or counts as trapped."""
        patience = max(int(_PATIENCE * self.ensemble.total_sweeps), _MIN_STALLED_SWEEPS)
        while witnesses and witnesses[0].state.sweeps < patience and not self.run.overdue():
            age = witnesses[0].state.sweeps
            sweeps = min(max(age, _FIRST_LOOK), patience - age)
            states = [witness.state for witness in witnesses]
            temperatures = np.full(sweeps, self.modes.temperature)
            sweep_all(self.ensemble.sampler, states, temperatures, self.run, until=self.run.overdue)
            for witness in witnesses:
                if not self.run.overdue():
                    self._look(witness, marginals, is_last=age + sweeps == patience)
            witnesses = [witness for witness in witnesses if witness.is_stray.any()]
        self._trapped = witnesses

    def _look(self, witness: _Witness, marginals: Array, is_last: bool) -> None:
        """Update the witness's stray sites. If it has stalled, forget the traps that the search can account for."""
        labels = witness.state.labels
        chances = np.ones(len(labels))
        self.model.crop(chances)[...] = np.take_along_axis(marginals, self.model.crop(labels)[..., None], -1)[..., 0]
        is_rare = (chances - self._owed_to_other_modes(labels) < _RARE) & (labels >= 0)
        is_stray = self._large_patches(is_rare, witness.is_stray)
        has_stalled = is_stray.sum() >= _STALLED_SHARE * witness.is_stray.sum()
        witness.is_stray = is_stray
        if is_last or (has_stalled and witness.state.sweeps >= _MIN_STALLED_SWEEPS):
            self._has_stalled |= bool(is_stray.any())
            self._forget_negligible(witness)

    def _owed_to_other_modes(self, labels: Array) -> Array:
        """The probability that each of `labels` gets from a known mode that they are not in.

        Without this, a large mode would make its labels common, and hide every smaller one inside it.
        """
        owed = np.zeros(len(labels))
        watch = self.ensemble.sampler
        if isinstance(watch, ModeWatch):
            patches = self.modes.patches
            sides = patches.sides(labels)
            shares = watch.shares(self.ensemble.states)
            for side in range(2):
                entries = patches.per_entry(sides == 1 - side) & (labels[patches.sites] == patches.labels[:, side])
                np.maximum.at(owed, patches.sites[entries], patches.per_entry(shares[:, side])[entries])
        return owed

    def _forget_negligible(self, witness: _Witness) -> None:
        if witness.is_stray.any():
            is_negligible = self.modes.negligible_sites(witness.state.labels)
            witness.is_stray = self._large_patches(witness.is_stray, witness.is_stray & ~is_negligible)

    def _large_patches(self, is_inside: Array, is_counted: Array) -> Array:
        """True in each connected patch of `is_inside` that has at least `MIN_PATCH_SITES` counted sites."""
        site_mask = self.model.site_mask
        patches = differences(self.model, site_mask, site_mask + is_inside, MIN_PATCH_SITES)
        is_large = np.zeros(len(site_mask), bool)
        is_large[patches.select(patches.sums(is_counted[patches.sites]) >= MIN_PATCH_SITES).sites] = True
        return is_large
