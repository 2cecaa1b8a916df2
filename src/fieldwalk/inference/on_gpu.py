"""What `minimize` and `sample` do on a GPU. "auto" is TRW-S in the first, and "scanline" in the second.

The device makes the passes and the sweeps. The model, the starts, the search for modes and the diagnostics are the
host's, and so is the energy of every labelling that `minimize` returns.
"""

from fieldwalk.compute import devices
from fieldwalk.compute.aliases import Array
from fieldwalk.compute.device_names import DeviceError
from fieldwalk.compute.run import Run
from fieldwalk.inference.minimising.annealing import Geometric, anneal
from fieldwalk.inference.minimising.descent import pass_until_converged
from fieldwalk.inference.minimising.search import Search
from fieldwalk.mcmc.contract import Kernel
from fieldwalk.mcmc.kernels.device_scanline import DeviceScanline
from fieldwalk.mcmc.kernels.scanline import MOVES
from fieldwalk.models.model import Model
from fieldwalk.solvers.device_messages import device_messages

_PASSES_PER_LABELLING = 8  # A labelling's trip to the host and its energy there take as long as several passes.
_BOUND_ROUNDING = 1e-9  # Far more than the host's sums can be out by, relative to their size


class OnGpu:
    def __init__(self) -> None:
        self.device = devices.open_gpu()

    def sampler(self, model: Model, method: str, run: Run) -> Kernel:
        move = MOVES["scanline" if method == "auto" else method]
        return DeviceScanline(model, move, self.device, overdue=run.overdue)

    def minimize(self, search: Search, method: str, temperatures: Geometric | Array) -> str:
        """Go on from the search's start, and say why it stopped."""
        model = search.model
        if method in MOVES:
            return anneal(search, search.in_time(self.sampler, model, method, search.run), temperatures)
        messages = search.in_time(device_messages, model, search.pool, self.device)
        stopped = pass_until_converged(search, messages, has_bound=True, stride=_PASSES_PER_LABELLING)
        # Such a bound would pass for a proof that the labelling is optimal.
        if search.gap < -_BOUND_ROUNDING * (abs(search.energy) + abs(model.floor)):
            raise DeviceError('the GPU gave a lower bound above the energy of a labelling; use device="cpu"')
        return search.final_reason() if method == "auto" and stopped in ("gap", "converged") else stopped
