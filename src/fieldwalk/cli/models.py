"""`fieldwalk solve` and `sample`, which take a model file."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import fieldwalk as fw
from fieldwalk.cli.job import Device, Job, Outcome
from fieldwalk.compute.device_names import wants_gpu

ModelFile = Annotated[Path, Argument(help="A UAI, OpenGM or fieldwalk file.")]
Evidence = Annotated[Path | None, Option(help="A UAI evidence file.")]
Method = Annotated[str, Option(help="One of the methods in the manual.")]

_UAI_LABELS = (".map", ".mpe")


def solve(
    job: Job,
    model: ModelFile,
    output: Annotated[
        Path | None, Option("--output", "-o", help="The labels, as .npy, .tif or UAI's .MAP or .MPE.")
    ] = None,
    evidence: Evidence = None,
    method: Method = "auto",
    max_sweeps: Annotated[int | None, Option(min=0, help="Stop after this many sweeps.")] = None,
    device: Device = "cpu",
) -> Outcome:
    """Find a model's labelling of lowest energy."""
    from fieldwalk.io.atomic import suffix_of
    from fieldwalk.io.results import write_array
    from fieldwalk.io.uai import write_map

    wants_gpu(device)  # A bad name is refused before the model is read.
    job.check_paths([model, evidence], (output, (".npy", ".tif", ".tiff", *_UAI_LABELS)))
    best = fw.minimize(fw.load(model, evidence), method, max_sweeps=max_sweeps, device=device, **job.options)
    if output and suffix_of(output) in _UAI_LABELS:
        write_map(output, best.labels)
    elif output:
        write_array(output, best.labels)
    return best, {"model": model, "output": output}


def sample(
    job: Job,
    model: ModelFile,
    output: Annotated[
        Path | None, Option("--output", "-o", help="Marginals as .npy or UAI's .MAR, or log10 Z as .PR.")
    ] = None,
    evidence: Evidence = None,
    method: Method = "auto",
    sweeps: Annotated[int | None, Option(min=1, help="Sweeps after warm-up. By default, until converged.")] = None,
    chains: Annotated[int, Option(min=1, help="The number of chains.")] = 4,
    temperature: Annotated[float, Option(help="The temperature.")] = 1.0,
    device: Device = "cpu",
) -> Outcome:
    """Estimate a model's marginals, and say whether to trust them."""
    from fieldwalk.io.atomic import suffix_of
    from fieldwalk.io.models import label_counts
    from fieldwalk.io.results import write_array
    from fieldwalk.io.uai import write_mar, write_pr

    wants_gpu(device)  # A bad name is refused before the model is read.
    job.check_paths([model, evidence], (output, (".npy", ".mar", ".pr")))
    suffix = suffix_of(output) if output else None
    field = fw.load(model, evidence)
    if suffix == ".pr":
        if method not in ("auto", "exact"):
            raise ValueError(f"method {method!r} does not estimate Z; a .PR file needs --method exact")
        method = "exact"
    posterior = fw.sample(
        field, method, sweeps=sweeps, chains=chains, temperature=temperature, device=device, **job.options
    )
    if output:
        if suffix == ".pr" and posterior.log_z is not None:
            write_pr(output, posterior.log_z)
        elif suffix == ".mar":
            write_mar(output, posterior.marginals, label_counts(field))
        else:
            write_array(output, posterior.marginals)
    return posterior, {"model": model, "output": output}
