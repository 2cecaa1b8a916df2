"""`minimize` and `sample` on a GPU, warm, from NumPy arrays to the result. JAX's samplers use it only if JAX can."""

import os
import warnings
from functools import partial

import numpy as np
from common import table, timed
from graph_cuts import gco_model
from large import volume
from mixing import lattice_edges, noisy_labels, with_thrml
from problems import Problem, denoising, segmentation, tsukuba
from skimage import data, transform

import fieldwalk as fw
from fieldwalk.compute.device_names import DeviceError
from fieldwalk.compute.devices import open_gpu
from fieldwalk.compute.workers import WorkerPool
from fieldwalk.mcmc.diagnostics import ess
from fieldwalk.solvers.device_messages import device_messages

os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # Or JAX would take most of the GPU's memory.


def full_hd():
    return transform.resize(data.coffee(), (1080, 1920), preserve_range=True).astype(np.uint8)


PROBLEMS = {
    "1080 × 1920 × 8": partial(segmentation, full_hd, 8, 100),
    "256³ × 4": lambda: Problem(volume(256)[0], fw.Potts(10)),
    "512² × 256": partial(denoising, data.camera, 512, 256, 0.1, fw.Linear(8, 10)),
    "Tsukuba": tsukuba,
}
WITH_GCO = ("1080 × 1920 × 8", "Tsukuba")  # It would take many minutes on the others.
TIMED_PASSES = 64
NEAR = 1.0001

SIDE, N_LABELS, SWEEPS, CHAINS = 256, 4, 2000, 4
COUPLINGS = {"Moderate": 1.0, "Strong": 2.0}


def pass_speed(model):
    """Microseconds for a pass, and the GB/s if it reads each cost once, and reads and writes each message once."""
    messages = device_messages(model, WorkerPool(), open_gpu())
    seconds = timed(lambda: messages.advance(TIMED_PASSES), 2)[0] / TIMED_PASSES
    least_bytes = model.field.unary.nbytes * (1 + model.degree)
    return f"{1e6 * seconds:.0f}", f"{least_bytes / seconds / 1e9:.0f}"


def minimising(name):
    problem = PROBLEMS[name]()
    built, model = timed(problem.model, 2)
    fw.minimize(model, max_sweeps=3, device="cuda")
    gpu_seconds, on_gpu = timed(lambda: fw.minimize(model, device="cuda"))
    cpu_seconds, on_cpu = timed(lambda: fw.minimize(model), 2)

    def reaches(energy):
        is_there = on_gpu.trace.energy <= energy
        return f"{built + on_gpu.trace.seconds[is_there.argmax()]:.3f}" if is_there.any() else "never"

    against_gco = reaches(gco_model(problem).expansion()) if name in WITH_GCO else ""
    returns = f"{built + gpu_seconds:.2f} / {built + cpu_seconds:.2f}"
    excess = f"{100 * (on_gpu.energy / on_cpu.energy - 1):+.4f}%"
    return name, *pass_speed(model), against_gco, reaches(NEAR * on_cpu.energy), returns, excess


def with_fieldwalk(model, device):
    fw.sample(model, "scanline", sweeps=8, device=device)
    seconds, post = timed(lambda: fw.sample(model, "scanline", sweeps=SWEEPS, chains=CHAINS, device=device))
    return post.ess / seconds


def with_checkerboard_gibbs(unary, weight):
    """Its chains run side by side, and its warm-up, a quarter of the sweeps as in `sample`, is timed."""
    import jax
    from jax import numpy as jnp

    is_black = np.indices(unary.shape[:2]).sum(axis=0) % 2 == 0
    costs = jnp.asarray(unary)

    def sweep(labels, key):
        for colour, half_key in zip((is_black, ~is_black), jax.random.split(key)):
            chosen = jnp.pad(jax.nn.one_hot(labels, N_LABELS), ((1, 1), (1, 1), (0, 0)))
            agreeing = chosen[:-2, 1:-1] + chosen[2:, 1:-1] + chosen[1:-1, :-2] + chosen[1:-1, 2:]
            labels = jnp.where(colour, jax.random.categorical(half_key, weight * agreeing - costs), labels)
        n_cut = (labels[1:] != labels[:-1]).sum() + (labels[:, 1:] != labels[:, :-1]).sum()
        return labels, jnp.take_along_axis(costs, labels[..., None], axis=-1).sum() + weight * n_cut

    def chain(key):
        return jax.lax.scan(sweep, costs.argmin(axis=-1), jax.random.split(key, SWEEPS + SWEEPS // 4))[1][-SWEEPS:]

    keys = jax.random.split(jax.random.key(0), CHAINS)
    run = jax.jit(jax.vmap(chain)).lower(keys).compile()
    seconds, energies = timed(lambda: np.asarray(run(keys), float))
    return ess(energies) / seconds


def sampling(name):
    weight = COUPLINGS[name]
    unary = noisy_labels(SIDE, N_LABELS)
    ours = [with_fieldwalk(fw.Grid(unary, fw.Potts(weight)), device) for device in ("cuda", "cpu")]
    peers = [
        with_checkerboard_gibbs(unary, weight),
        with_thrml(unary.reshape(-1, N_LABELS), lattice_edges(SIDE, wrap=False), weight),
    ]
    return name, *(f"{rate:.0f}" for rate in ours + peers), f"{ours[0] / max(peers):.1f}x"


def main():
    try:
        open_gpu()
    except DeviceError as error:
        print(f"Skipped: {error}")
        return
    warnings.simplefilter("ignore", fw.ConvergenceWarning)
    print(f"\nEffective samples of the energy per second, on {SIDE}² × {N_LABELS}:")
    columns = ["Coupling", "GPU", "CPU", "Checkerboard Gibbs in JAX", "THRML", "GPU over the best peer"]
    table(columns, map(sampling, COUPLINGS))
    print("\nSeconds, with the model's construction:")
    columns = ["Model", "µs a pass", "GB/s", "To GCO's energy", "To 0.01% above the CPU's", "Returns: GPU / CPU"]
    table([*columns, "Energy against the CPU's"], map(minimising, PROBLEMS))
