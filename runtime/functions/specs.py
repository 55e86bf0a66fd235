"""Pickles from the first release look for specs here."""

from opsmith.datasets import specs


class TensorSpec(specs.TensorSpec):
    __slots__ = ("_variable",)  # They set this too, always to None for a user's spec.
