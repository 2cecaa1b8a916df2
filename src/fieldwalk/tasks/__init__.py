"""Everyday jobs: images in, a model built, results out."""
