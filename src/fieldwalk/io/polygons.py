"""A segmentation's regions as GeoJSON polygons."""

import json
from itertools import pairwise
from typing import TYPE_CHECKING, Any

import numpy as np

from fieldwalk.io.atomic import PathLike, replacing
from fieldwalk.io.images import library
from fieldwalk.io.raster import Raster

if TYPE_CHECKING:
    from fieldwalk.tasks.segment.result import Alternative

POLYGONS = (".geojson", ".json")

_LONGITUDE_AND_LATITUDE = {("EPSG", "4326"), ("OGC", "CRS84")}  # RFC 7946's own system, which a file must not name
_UNPLACED = 'LOCAL_CS["unplaced",UNIT["unknown",1]]'  # If none were named, readers would take the numbers for degrees.
_CERTAIN = 100  # Per cent: how well a system must match an authority's to go by its code


def _crs_member(crs: Any) -> dict[str, Any]:
    """The member by which GeoJSON of 2008, and GDAL still, name a coordinate system."""
    from rasterio import CRS

    name = _UNPLACED
    if crs:
        crs = CRS.from_user_input(crs)
        authority = crs.to_authority(_CERTAIN)
        if authority in _LONGITUDE_AND_LATITUDE:
            return {}
        name = "urn:ogc:def:crs:{}::{}".format(*authority) if authority else crs.to_wkt()
    return {"crs": {"type": "name", "properties": {"name": name}}}


def _right_handed(rings: list[list[Any]]) -> list[list[Any]]:
    """The outline anticlockwise, and the holes clockwise, as RFC 7946 asks."""

    def is_anticlockwise(ring: list[Any]) -> bool:
        start = ring[0][0]
        return sum((x0 + x1 - 2 * start) * (y1 - y0) for (x0, y0), (x1, y1) in pairwise(ring)) > 0

    return [ring if is_anticlockwise(ring) == (number == 0) else ring[::-1] for number, ring in enumerate(rings)]


def polygons(result: "Alternative", transform: Any = None, crs: Any = None) -> dict[str, Any]:
    """The regions of a 2D segmentation as a GeoJSON feature collection. Their outlines follow the pixels' edges.

    Parameters
    ----------
    result : Segmentation or Alternative
    transform : affine.Affine, optional
        From (column, row) to (x, y), as rasterio gives it. Without it, (0, 0) is the outer corner of the first pixel.
    crs : optional
        The system of those coordinates, in any form that rasterio takes. They are not reprojected.

    Returns
    -------
    dict
        Plain values, for `json.dump` or `geopandas.GeoDataFrame.from_features`. Each region is a polygon with holes,
        or a multipolygon if it spans a gap in the data. Its properties are `region`, `pixels`, `area` in the square of
        the coordinates' unit, and `mean_1`, `mean_2` and so on for the bands.

    References
    ----------
    Butler and others, "The GeoJSON Format", RFC 7946, 2016.

    Examples
    --------
    >>> import numpy as np
    >>> import fieldwalk as fw
    >>> image = np.full((20, 30), 5.0)
    >>> image[4:10, 10:20] = 9
    >>> ground, field = fw.polygons(fw.segment(image, kind="raster"))["features"]
    >>> field["properties"]
    {'region': 1, 'pixels': 60, 'area': 60.0, 'mean_1': 9.0}
    >>> len(ground["geometry"]["coordinates"])  # Its outline and a hole
    2
    """
    from rasterio import Affine, features

    if result.labels.ndim != 2:
        raise ValueError(f"polygons need a 2D picture, not a volume of shape {result.labels.shape}")
    if not isinstance(transform, Affine | None):
        raise ValueError(f"transform must be an affine.Affine, such as a rasterio file's, not {transform!r}")
    if crs and transform is None:
        raise ValueError("crs needs the transform that leads from pixels to its coordinates")
    transform = Affine.identity() if transform is None else transform
    parts: list[list[Any]] = [[] for _ in result.regions]
    for shape, label in features.shapes(result.labels, result.valid, connectivity=4, transform=transform):
        parts[int(label)].append(_right_handed(shape["coordinates"]))

    found = []
    for region, pieces in zip(result.regions, parts):
        facts = {"region": region.label, "pixels": region.area, "area": region.area * abs(transform.determinant)}
        means = {f"mean_{band}": mean for band, mean in enumerate(np.ravel(region.colour).tolist(), 1)}
        kind, coordinates = ("Polygon", pieces[0]) if len(pieces) == 1 else ("MultiPolygon", pieces)
        geometry = {"type": kind, "coordinates": coordinates}
        found.append({"type": "Feature", "properties": facts | means, "geometry": geometry})
    return {"type": "FeatureCollection", **_crs_member(crs), "features": found}


def georeference(raster: Raster) -> dict[str, Any]:
    """The keywords of `polygons` for a raster whose rows are first. It refuses one that can have none."""
    if len(raster.shape) != 2:
        raise ValueError(f"polygons need a 2D picture, but {raster.source} has shape {raster.shape}")
    if raster.place is None or not raster.is_mapped:
        return {}
    return {"transform": library("gdal").transform_of(raster.place), "crs": raster.place.crs}


def write_polygons(path: PathLike, collection: dict[str, Any]) -> None:
    with replacing(path) as partial:
        partial.write_text(json.dumps(collection, separators=(",", ":"), allow_nan=False), "utf-8")
