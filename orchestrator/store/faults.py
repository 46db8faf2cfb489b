"""How a shared cache lets us down. None of it is ever an error to the user."""


class Absent(Exception):
    """It has no such object, or one that was to be written cannot be completed."""


class Unusable(Exception):
    """It is down, slow, full or closed to us. The text is safe to show."""
