"""Code written with opsmith, used from TensorFlow's Python, and back.

This is the one part of opsmith that imports TensorFlow.
"""

from opsmith.interop.inward import ConvertedFunction, from_tensorflow
from opsmith.interop.outward import to_tensorflow

__all__ = ["ConvertedFunction", "from_tensorflow", "to_tensorflow"]
