"""Optimizers over TensorFlow's `ResourceApply*` and scatter ops, and gradient clipping."""

from opsmith.training.algorithms import SGD, Adam, AdamW, Momentum
from opsmith.training.clipping import clip_by_global_norm
from opsmith.training.optimizer import Optimizer

__all__ = ["SGD", "Adam", "AdamW", "Momentum", "Optimizer", "clip_by_global_norm"]
