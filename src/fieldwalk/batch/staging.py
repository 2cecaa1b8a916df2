"""The finished tiles of a huge raster, kept beside its output until all are done, so that a run can resume."""

import hashlib
import shutil
from pathlib import Path
from typing import Any

import numpy as np
import zarr

from fieldwalk.imaging.tiling import SIDE_MULTIPLE
from fieldwalk.io.atomic import replacing
from fieldwalk.io.windows import OnDemand
from fieldwalk.tasks.smooth.review import Review

_MAP = "map_"
_COUNTS = ("classes", "areas", "changed", "true_areas", "scored_areas", "hits")


class Staging:
    """A Zarr array for each output, and a small file for each tile that is wholly in them.

    Tiles from a run with other `settings` are thrown away. `chunks` are the sides of a tile's core.
    """

    def __init__(self, output: Path, settings: object, shape: tuple[int, ...], chunks: tuple[int, ...]) -> None:
        self._root = output.absolute().with_name(f".{output.name}.fieldwalk-tiles")
        self._folder = self._root / hashlib.sha256(repr((settings, shape, chunks)).encode()).hexdigest()
        self._shape = shape
        # Writers go slice by slice, so a volume's chunks are thin.
        self._chunks = (*(min(side, SIDE_MULTIPLE) for side in chunks[:-2]), *chunks[-2:])
        self._arrays: dict[str, Any] = {}
        if not self._folder.exists():
            self.remove()
            self._folder.mkdir(parents=True)

    def remove(self) -> None:
        shutil.rmtree(self._root, ignore_errors=True)

    def _record(self, number: int) -> Path:
        return self._folder / f"{number}.npz"

    def has(self, number: int) -> bool:
        return self._record(number).exists()

    def add(self, number: int, core: tuple[Any, ...], maps: dict[str, Any], review: Review | None) -> None:
        """`core` selects the tile's pixels. Each of its `maps` may have a further last axis."""
        for name, values in maps.items():
            if name not in self._arrays:
                bands = values.shape[maps["valid"].ndim :]
                layout = {"shape": (*self._shape, *bands), "chunks": (*self._chunks, *bands), "dtype": values.dtype}
                self._arrays[name] = zarr.open_array(self._folder / name, mode="a", **layout)
            self._arrays[name][core] = values
        record = {"all_valid": maps["valid"].all()}
        if review is not None:
            record |= {name: getattr(review, name) for name in _COUNTS}
            record |= {_MAP + name: values for name, values in review.maps.items()}
        with replacing(self._record(number)) as partial:
            np.savez(partial, **record)

    def records(self, count: int) -> tuple[bool, list[Review]]:
        """Whether every pixel has data, and the reviews of the tiles that have one."""
        all_valid = True
        reviews = []
        for number in range(count):
            with np.load(self._record(number)) as record:
                all_valid &= bool(record["all_valid"])
                if "classes" in record:
                    maps = {name.removeprefix(_MAP): record[name] for name in record if name.startswith(_MAP)}
                    reviews.append(Review(**{name: record[name][()] for name in _COUNTS}, maps=maps))
        return all_valid, reviews

    def array(self, name: str) -> OnDemand:
        stored = zarr.open_array(self._folder / name, mode="r")
        return OnDemand(stored.shape, stored.dtype, stored.__getitem__)  # type: ignore[arg-type]
