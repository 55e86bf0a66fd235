"""TensorFlow checkpoints of a session's variables and mutable tables."""

from opsmith.state.checkpoints.restoring import restore
from opsmith.state.checkpoints.saving import save

__all__ = ["restore", "save"]
