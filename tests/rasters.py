"""Small scenes, and files of them as each format's own library writes and reads them."""

import nibabel
import numpy as np
import rasterio
from scipy import ndimage, special

UTM = {"crs": rasterio.CRS.from_epsg(32633), "transform": rasterio.Affine(10, 0, 5e5, 0, -10, 4e6)}


def classified(shape, classes=3, noise=1.0, seed=0):
    """A true map, and noisy logits of it with the classes last."""
    rng = np.random.default_rng(seed)
    truth = ndimage.gaussian_filter(rng.normal(size=(*shape, classes)), 4, axes=range(len(shape))).argmax(-1)
    return truth, (2 * np.eye(classes)[truth] + noise * rng.normal(size=(*shape, classes))).astype(np.float32)


def probabilities(shape, classes=3, seed=0):
    """With one class, its probability against the rest."""
    return special.softmax(classified(shape, max(classes, 2), seed=seed)[1], -1)[..., -classes:]


def write_geotiff(path, values, mask=None, scale=None, offset=0, colours=None, **options):
    bands = np.moveaxis(np.atleast_3d(values), -1, 0)
    count, height, width = bands.shape
    profile = {"driver": "GTiff", "count": count, "height": height, "width": width, "dtype": bands.dtype}
    with rasterio.Env(GDAL_TIFF_INTERNAL_MASK=True), rasterio.open(path, "w", **profile | UTM | options) as file:
        file.write(bands)
        if mask is not None:
            file.write_mask(mask)
        if scale:
            file.scales, file.offsets = [scale] * count, [offset] * count
        if colours:
            file.write_colormap(1, colours)


def read_geotiff(path):
    """The bands, first; where they have data; and the place."""
    with rasterio.open(path) as file:
        return file.read(), file.dataset_mask() > 0, {"crs": file.crs, "transform": file.transform}


def write_nifti(path, values, affine=None):
    nibabel.save(nibabel.Nifti1Image(values, np.eye(4) if affine is None else affine, dtype=values.dtype), path)
