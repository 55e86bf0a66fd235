"""Pickles from the first release look for devices here."""

from opsmith.values.devices import DeviceSpec  # noqa: F401
