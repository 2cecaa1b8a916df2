"""Many images, or one huge raster, on Dask."""
