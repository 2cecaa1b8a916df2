"""What a step raises when its time runs out. It is apart from `punctuality`, since files with kernels import it."""


class OutOfTime(Exception):
    """Time ran out in a step whose unfinished work is of no use. It never reaches the user."""
