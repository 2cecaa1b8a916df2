"""The CPU's own tests, with device="cuda" on each call of a method that has a GPU form. They skip without a GPU."""

from functools import wraps

import pytest
import test_minimize
import test_samplers
from test_minimize import (  # noqa: F401
    test_the_bound_meets_the_minimum_cut_across_slabs,
    test_the_bound_on_strips_is_valid_and_nearly_tight,
)

import fieldwalk as fw
from fieldwalk.inference.methods import SUPPORT


@pytest.fixture(autouse=True)
def calls_go_to_the_gpu(gpu, monkeypatch):
    def on_gpu(call):
        @wraps(call)
        def redirected(model, method="auto", **options):
            has_same_meaning = SUPPORT[method].gpu and method != "auto"
            return call(model, method, device="cuda" if has_same_meaning else "cpu", **options)

        return redirected

    monkeypatch.setattr(fw, "minimize", on_gpu(fw.minimize))
    monkeypatch.setattr(fw, "sample", on_gpu(fw.sample))


# The CPU's tests of samplers make some 100,000 tiny sweeps each, and here each sweep waits for the GPU. So these are a
# selection, which takes minutes.


@pytest.mark.parametrize("name", ["volume", "linear", "capped linear", "quadratic", "forbidden", "signed weights"])
def test_marginals_and_mean_energy_match_enumeration(name):
    test_samplers.test_marginals_and_mean_energy_match_enumeration(name, "scanline")


def test_costs_a_thousand_times_the_temperature():
    test_samplers.test_costs_a_thousand_times_the_temperature(fw.Potts(1000), "scanline")


@pytest.mark.parametrize("shape", [(131, 3), (2500, 1)])
def test_sizes_that_cross_lanes_and_blocks(shape):
    test_samplers.test_sizes_that_cross_lanes_bands_and_blocks(shape, "scanline")


@pytest.mark.parametrize("stress", test_minimize.STRESSES)
@pytest.mark.parametrize("kind", ["grid", "graph", "edge tables", "pairs"])
def test_bound_optimum_and_energy_are_in_order(kind, stress):
    test_minimize.test_bound_optimum_and_energy_are_in_order(kind, stress)
