"""The formats of images, by the endings of their names. Nothing heavy is imported here."""

from pathlib import Path

from fieldwalk.io.atomic import PathLike, suffix_of

TIFF = (".tif", ".tiff")
NIFTI = (".nii", ".nii.gz")
GEOGRAPHIC = (".jp2", ".j2k", ".vrt", ".img", ".asc", ".bil", ".bsq", ".bip", ".hgt", ".gpkg")
"""Read by GDAL, and not written."""
CONTAINERS = (".zarr", ".nc", ".npz")
"""These may hold several arrays."""

EXACT = (*TIFF, *NIFTI, ".npy", ".zarr", ".nc")
"""The outputs that hold any array's values as they are."""
LABELS = (".png", *EXACT)
QUANTITIES = (".png", ".pfm", *EXACT)
PICTURES = (".png", ".jpg", ".jpeg", ".pfm", *EXACT)
POINT_CLOUDS = (".ply",)

_WITH_SIDECARS = (*TIFF, ".png", ".jpg", ".jpeg", ".gif", ".bmp")


def split_member(path: Path) -> tuple[Path, str]:
    """A path such as `scene.zarr/scores` as its container and the name in it. Any other has no member."""
    if suffix_of(path) != ".zarr" and not path.is_file():
        for parent in path.parents:
            if suffix_of(parent) in CONTAINERS:
                return parent, path.relative_to(parent).as_posix()
    return path, ""


def world_names(path: Path) -> list[Path]:
    """The names under which GDAL looks for a picture's world file, in its order."""
    if suffix_of(path) not in _WITH_SIDECARS:
        return []
    suffix = path.suffix[1:]
    return [path.with_suffix(f".{ending}") for ending in (f"{suffix[0]}{suffix[-1]}w", f"{suffix}w", "wld", "tab")]


def sidecars(path: Path) -> list[Path]:
    """The files beside a picture from which GDAL takes its place, mask or scale."""
    if suffix_of(path) not in _WITH_SIDECARS:
        return []
    return [each for each in (*world_names(path), Path(f"{path}.aux.xml"), Path(f"{path}.msk")) if each.exists()]


def check_format(path: PathLike, formats: tuple[str, ...]) -> None:
    if suffix_of(path) not in formats:
        choices = f"{', '.join(formats[:-1])} or {formats[-1]}" if len(formats) > 1 else formats[0]
        raise ValueError(f"cannot write {path}: its name must end in {choices}")
