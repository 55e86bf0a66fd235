"""Pickles from the first release look for the dtypes here."""

from opsmith.values.dtypes import *  # noqa: F403
