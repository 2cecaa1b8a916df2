"""The one state of a parse: its regions, its objects, and what those leave in view."""

from typing import NamedTuple

import numpy as np

from fieldwalk.compute.aliases import Array
from fieldwalk.imaging.pictures import totals
from fieldwalk.parsing.energy import FAMILY_COUNTS, Footprints, Objects, Partitions
from fieldwalk.parsing.likelihoods.regions import WORK_SHAPE


class RegionState(NamedTuple):
    """Regions live in slots, of which there is one for each atom."""

    labels: Array
    """Each atom's slot."""
    atom_sums: Array
    """Each atom's statistics, of what is in view."""
    costs: Array
    """Each border's cost, likewise."""
    families: Array
    counts: Array
    """Of each slot's atoms."""
    sums: Array
    energies: Array
    """For each slot and family, and last for the slot with its family unknown."""
    slots: Array
    spare: Array
    """The first `spare[0]` of `slots` are empty."""
    work: Array
    """Scratch space for `region_energies`."""

    @classmethod
    def of(cls, target: Partitions, labels: Array) -> "RegionState":
        """Connected regions numbered from 0, with nothing in front. Their energies are yet to be filled in."""
        atoms = len(labels)
        return cls(
            labels=labels.astype(np.int64),
            atom_sums=target.sums.copy(),
            costs=target.costs.copy(),
            families=np.zeros(atoms, np.int64),
            counts=np.bincount(labels, minlength=atoms).astype(np.int64),
            sums=totals(labels, target.sums, atoms),
            energies=np.zeros((atoms, FAMILY_COUNTS[type(target.prices)] + 1)),
            slots=np.arange(atoms)[::-1].copy(),
            spare=np.array([atoms - 1 - labels.max()], np.int64),
            work=np.zeros(WORK_SHAPE),
        )


class ObjectState(NamedTuple):
    """Which candidates exist, and how they are linked."""

    exists: Array
    linked: Array
    """For each edge. It counts only where both candidates exist."""
    taken: Array
    """For each port."""

    @classmethod
    def of(cls, target: Objects, exists: Array) -> "ObjectState":
        """Those candidates, with no links."""
        ports = target.ports.max(initial=0) + 1
        return cls(exists.copy(), np.zeros(len(target.rewards), bool), np.zeros(ports, bool))


class View(NamedTuple):
    """What the objects leave to the regions."""

    pixel_depths: Array
    edge_depths: Array
    """How many objects cover each cell."""
    measurements: Array
    """Of each atom's cells that none covers."""
    changed: Array
    """For each slot, whether its sums have changed since its energies were found."""
    atom_sums: Array
    """Scratch space for one atom's statistics."""

    @classmethod
    def of(cls, target: Footprints, regions: RegionState) -> "View":
        """Everything, as when no object exists."""
        atoms, width = regions.atom_sums.shape
        return cls(
            pixel_depths=np.zeros(len(target.pixels.owners), np.int32),
            edge_depths=np.zeros(len(target.edges.owners), np.int32),
            measurements=target.measurements.copy(),
            changed=np.zeros(atoms, bool),
            atom_sums=np.zeros(width),
        )
