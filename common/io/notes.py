"""Telling a reader's warnings from its remarks."""


class Doubt(str):
    """A note in ``Scan.notes`` that is a reason for a person to review the case."""
