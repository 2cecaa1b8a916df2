"""Fresh chains test the search for modes: they expose a rugged energy, and mend a lone omission."""

import numpy as np
import pytest
import rugged

import fieldwalk as fw
from fieldwalk.inference.sampling import rounds
from fieldwalk.inference.sampling.modes import Modes
from fieldwalk.inference.sampling.witnesses import Witnesses


def test_chains_that_agree_on_a_wrong_patch_of_a_rugged_energy_have_not_converged(monkeypatch):
    monkeypatch.setattr(rounds, "_BUDGET_EFFORT", 1.5e8)
    case = rugged.make_case(rugged.linear, seed=13)
    with pytest.warns(fw.ConvergenceWarning, match="rugged"):
        assert not fw.sample(case.model, seed=13).converged

    monkeypatch.setattr(Witnesses, "problems", lambda self, marginals: [])
    untested = fw.sample(case.model, seed=13)
    assert untested.converged
    assert case.error(untested) > 0.5


def test_a_mode_of_the_whole_window_does_not_hide_a_missed_one_inside_it(monkeypatch):
    """The chains agree, and are 0.75 off on 40 sites whose true labels they have only had as part of that mode."""
    monkeypatch.setattr(rounds, "_BUDGET_EFFORT", 3e8)
    with pytest.warns(fw.ConvergenceWarning, match="a fresh chain stays in a trap"):
        assert not fw.sample(rugged.make_case(rugged.frustrated, seed=112).model, seed=112).converged


def square(second_cost):
    """Label 1 is free in a square of 100 sites, and label 2 has `second_cost` at each of them."""
    unary = np.full((70, 70, 3), 12.0)
    unary[..., 0] = 0
    unary[30:40, 30:40] = [12, 0, second_cost]
    return fw.Grid(unary, fw.Potts(4))


@pytest.fixture
def blind_search(monkeypatch):
    """The first search puts every chain at its reference, and forgets all that it found."""
    search = Modes.search

    def forgetful(self, starts, n_held):
        search(self, starts, n_held)
        self.patches = self._traps = self.patches.select(np.zeros(self.patches.n_patches, bool))
        self._costs = self._costs[:0]
        self._pockets = []
        for labels in starts:
            labels[:] = self._reference

    monkeypatch.setattr(Modes, "search", forgetful)
    monkeypatch.setattr("fieldwalk.inference.sampling.auto_sampler.is_potts", lambda model: False)  # No clusters


@pytest.mark.usefixtures("blind_search")
@pytest.mark.parametrize(("second_cost", "weight"), [(0, 0.5), (0.15, 0)])
def test_a_lone_trap_that_the_search_missed_is_learned(second_cost, weight):
    posterior = fw.sample(square(second_cost))
    assert posterior.converged
    assert posterior.marginals[35, 35, 2] == pytest.approx(weight, abs=0.1)


@pytest.mark.usefixtures("blind_search")
def test_a_missed_mode_is_reported_if_the_run_cannot_go_on():
    with pytest.warns(fw.ConvergenceWarning, match=r"a fresh chain stays in a trap at \(3"):
        assert not fw.sample(square(0), sweeps=200).converged


def test_a_trap_that_only_clusters_cannot_leave_is_no_sign_of_a_missed_mode():
    unary = np.full((70, 70, 9), 12.0)
    unary[..., 0] = 0
    unary[10:20, 10:20] = [12] + [0] * 8
    posterior = fw.sample(fw.Grid(unary, fw.Potts(3)))
    assert posterior.converged
    assert posterior.energies.shape[1] < 2000
    assert posterior.marginals[15, 15, 1:] == pytest.approx(1 / 8, abs=0.02)


@pytest.mark.parametrize(
    ("limit", "advice"), [({"sweeps": 1}, "more sweeps"), ({"time_limit": 0}, "longer time_limit")]
)
def test_the_warning_advises_on_the_limit_that_was_met(limit, advice):
    with pytest.warns(fw.ConvergenceWarning, match=advice):
        fw.sample(square(0), **limit)
