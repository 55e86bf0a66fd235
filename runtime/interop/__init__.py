"""Code written with opsmith, used from TensorFlow's Python, and back.

This is the one part of opsmith that imports TensorFlow.
"""

from opsmith.interop.outward import to_tensorflow

__all__ = ["to_tensorflow"]
