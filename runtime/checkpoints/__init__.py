"""TensorFlow checkpoints of a session's variables and mutable tables."""

from opsmith.checkpoints.restoring import restore
from opsmith.checkpoints.saving import save

__all__ = ["restore", "save"]
