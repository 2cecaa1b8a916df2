"""Keeping to a time limit in steps that have no partial result, or that run for longer than their estimates."""


class OutOfTime(Exception):
    """Time ran out in a step whose unfinished work is of no use. It never reaches the user."""
