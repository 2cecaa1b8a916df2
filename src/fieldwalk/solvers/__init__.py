"""Deterministic methods of minimisation."""
