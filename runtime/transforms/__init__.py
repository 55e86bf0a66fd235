"""Functions that make a new graph from a graph, and leave the old one alone."""

from opsmith.transforms.batch_norms import fold_batch_norms
from opsmith.transforms.constant_folding import fold_constants
from opsmith.transforms.devices import clear_devices
from opsmith.transforms.freezing import freeze
from opsmith.transforms.inlining import inline
from opsmith.transforms.pruning import prune
from opsmith.transforms.retargeting import retarget
from opsmith.transforms.rewriting import rewrite
from opsmith.transforms.shapes import set_shapes
from opsmith.transforms.uses import consumers

__all__ = [
    "clear_devices",
    "consumers",
    "fold_batch_norms",
    "fold_constants",
    "freeze",
    "inline",
    "prune",
    "retarget",
    "rewrite",
    "set_shapes",
]
