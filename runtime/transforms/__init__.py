"""Functions that make a new graph from a graph, and leave the old one alone."""

from opsmith.transforms.inlining import inline
from opsmith.transforms.pruning import prune
from opsmith.transforms.rewriting import rewrite
from opsmith.transforms.uses import consumers

__all__ = ["consumers", "inline", "prune", "rewrite"]
