"""SavedModels: a graph with its weights, assets and named signatures, in a folder."""

from opsmith.saved_model.model import SavedModel
from opsmith.saved_model.signatures import Signature

__all__ = ["SavedModel", "Signature"]
