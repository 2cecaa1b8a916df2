"""Segmenting a photograph, a raster or a volume."""
