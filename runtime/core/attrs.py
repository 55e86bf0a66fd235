"""Pickles from the first release look for placeholders here."""

from opsmith.values.attrs import AttrPlaceholder  # noqa: F401
