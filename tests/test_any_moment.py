"""A search whose time runs out has improved the whole picture, not just a part of it."""

import numpy as np
import pytest

import fieldwalk as fw
from fieldwalk.inference.minimising import row_tiles, search
from fieldwalk.solvers.cuts import Cuts, Outcome


@pytest.mark.parametrize("tiled", [False, True])
@pytest.mark.parametrize("n_labels", [2, 3])
def test_time_that_ends_at_the_first_cut_leaves_no_part_noisy(n_labels, tiled, monkeypatch):
    rng = np.random.default_rng(0)
    truth = np.kron(rng.integers(0, n_labels, (8, 4)), np.ones((30, 30), int))
    model = fw.Grid(-rng.standard_normal((*truth.shape, n_labels)) - 1.5 * np.eye(n_labels)[truth], fw.Potts(1))
    best = fw.minimize(model)

    monkeypatch.setattr(search, "_MAX_QUICK_TABLE_ENTRIES", 0)
    for name, value in (
        {"MAX_UNTILED_SITES": 1000, "_MIN_TILE_SITES": 7000, "_MIN_TILE_ROWS": 8}.items() if tiled else ()
    ):
        monkeypatch.setattr(row_tiles, name, value)

    def out_of_time(self, *arguments, **options):
        self.pool.abandoned = True
        return Outcome(changed=0, exact=False, work=0)

    monkeypatch.setattr(Cuts, "_run", out_of_time)
    result = fw.minimize(model, time_limit=1000)
    assert result.stopped == "time_limit"
    assert result.lower_bound <= best.energy <= result.energy
    errors = [part.mean() for part in np.array_split(result.labels != truth, 4)]
    assert max(errors) < 0.02 < (model.unary.argmin(-1) != truth).mean() / 5
