"""Pickles from the first release look for shapes here."""

from opsmith.values.shapes import UNKNOWN_RANK, Shape  # noqa: F401
