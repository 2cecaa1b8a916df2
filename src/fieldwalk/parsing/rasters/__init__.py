"""Regions of measured data, with any bands and in two or three dimensions. Nothing here is trained."""
