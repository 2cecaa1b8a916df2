"""An image command on a folder or a glob: one job for each file, run on Dask workers, and resumed if interrupted."""

import sys
from collections import Counter
from dataclasses import replace
from importlib.metadata import version
from pathlib import Path
from typing import Any

from fieldwalk.batch.cluster import connected
from fieldwalk.batch.files import JobPaths, Journal, output_folder, plan
from fieldwalk.cli.job import FAULTS, IN_THIS_PROCESS, Command, Job, carry_out, complaint
from fieldwalk.compute.run import Run
from fieldwalk.compute.workers import thread_count
from fieldwalk.io import atomic

_EXTRA_OUTPUTS = {
    "alternatives": ".tif",
    "bias_field": ".tif",
    "boundaries": ".tif",
    "confidence": ".tif",
    "corrected": ".tif",
    "depth": ".tif",
    "kitti": ".png",
    "labels": ".png",
    "points": ".ply",
    "polygons": ".geojson",
    "probabilities": ".tif",
    "report": ".html",
    "second": ".glb",
    "synthesis": ".png",
    "uncertainty": ".tif",
}
"""The options besides `output` that name an output, and its format in a folder. Any other path is an input."""


class _Batch:
    """The jobs of one command, and what has become of each so far."""

    def __init__(self, jobs: list[JobPaths], first_input: str, journal: Journal) -> None:
        self.jobs = jobs
        self.results: dict[int, dict[str, Any]] = {}
        """By the job's number: its status, and its facts or its error."""
        self._first_input = first_input
        self._journal = journal

    @property
    def waiting(self) -> list[int]:
        return [number for number in range(len(self.jobs)) if number not in self.results]

    def skip_if_done(self, number: int) -> None:
        if facts := self._journal.recall(self.jobs[number]):
            self.results[number] = {"status": "skipped", **facts}

    def finish(self, number: int, facts: dict[str, Any]) -> None:
        self._journal.record(self.jobs[number], facts)
        self.results[number] = {"status": "done", **facts}

    def fail(self, number: int, reason: str) -> None:
        path = self.jobs[number][self._first_input]
        print(f"error: {path}: {reason}", file=sys.stderr)
        self.results[number] = {"status": "failed", "input": str(path), "error": reason}

    def summary(self, list_files: bool) -> dict[str, Any]:
        counts = Counter(result["status"] for result in self.results.values())
        facts: dict[str, Any] = {status: counts[status] for status in ("done", "skipped", "failed")}
        if list_files:
            facts["files"] = [self.results[number] for number in sorted(self.results)]
        return facts


def carry_out_many(function: Command, suffix: str, job: Job, arguments: dict[str, Any]) -> dict[str, Any]:
    """Run a command on each file that is not yet done. A failure is reported, and the rest go on.

    `suffix` is the format of the command's main output in a folder.
    """
    suffixes = _EXTRA_OUTPUTS | {"output": suffix}
    with_report = arguments | {"report": job.report}
    paths = {name: value for name, value in with_report.items() if isinstance(value, Path)}
    inputs = {name: path for name, path in paths.items() if name not in suffixes}
    outputs = {name: path for name, path in paths.items() if name in suffixes}
    settings = {name: value for name, value in arguments.items() if name not in paths}

    jobs = plan(inputs, outputs, suffixes)
    _make_folders([files[name] for files in jobs for name in outputs])
    what_fixes_the_results = (version("fieldwalk"), function.__name__, settings, job.seed, job.time_limit)
    journal = Journal(output_folder(outputs["output"]), what_fixes_the_results)
    batch = _Batch(jobs, first_input=next(iter(inputs)), journal=journal)
    for number, files in enumerate(jobs):
        unmatched = [name for name in inputs if files[name] is None]
        if unmatched:
            batch.fail(number, f"{inputs[unmatched[0]]} has no file of that name")
        else:
            batch.skip_if_done(number)
    if batch.waiting:
        _run_on_workers(batch, function, job, settings)
        atomic.remove_unfinished()
    return batch.summary(list_files=job.as_json)


def _make_folders(outputs: list[Path]) -> None:
    """Create the outputs' folders, and check one output in each before any work is done."""
    examples = {path.parent: path for path in outputs}
    for folder, example in examples.items():
        folder.mkdir(parents=True, exist_ok=True)
        atomic.check_writable(example)


def _run_on_workers(batch: _Batch, function: Command, job: Job, settings: dict[str, Any]) -> None:
    waiting = batch.waiting
    with (
        connected(job.scheduler, job.workers, len(waiting)) as client,
        Run(function.__name__, time_limit=None, seed=0, threads=1, progress=job.progress) as progress,
    ):
        from distributed import as_completed

        worker_job = replace(job, threads=_threads_per_job(job, client), scheduler=None, workers=IN_THIS_PROCESS)
        numbers = {}
        for number in waiting:
            arguments = settings | batch.jobs[number]
            future = client.submit(_run_one, function, worker_job, arguments, atomic.OWNER.get(), pure=False)
            numbers[future] = number
        for future in as_completed(numbers):
            error = future.exception()  # This is also how a job ends that crashed a worker on every retry.
            if error is None:
                batch.finish(numbers[future], future.result())
            else:
                batch.fail(numbers[future], complaint(error) if isinstance(error, FAULTS) else repr(error))
            progress.report(f"{len(batch.results)} of {len(batch.jobs)}", len(batch.results) / len(batch.jobs))


def _threads_per_job(job: Job, client: Any) -> int:
    """As asked. Otherwise local workers share this machine's cores, and another scheduler's take one thread a job."""
    if job.threads:
        return job.threads
    if job.scheduler:
        return 1
    workers = max(len(client.nthreads()), 1)
    return max(thread_count(None) // workers, 1)


def _run_one(function: Command, job: Job, arguments: dict[str, Any], owner: str) -> dict[str, Any]:
    """One job, on a worker. Its unfinished files carry the `owner`'s mark, so that the command can remove them."""
    atomic.OWNER.set(owner)
    own_arguments = dict(arguments)
    report = own_arguments.pop("report", None)
    return carry_out(function, replace(job, report=report, quiet=True), own_arguments)
