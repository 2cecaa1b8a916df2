"""Partitions of a picture into regions, each with a generative model."""
