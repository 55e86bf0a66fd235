"""What the output of `opsmith decompile` needs besides the op classes.

Modules that users decompiled long ago import these names, so none may go or change
its meaning.
"""

from opsmith.rebuild.functions import add_functions, library_function
from opsmith.rebuild.scope import ExactScope
from opsmith.rebuild.values import raw_attr, read_arrays
from opsmith.rebuild.weights import load_weights

__all__ = [
    "ExactScope",
    "add_functions",
    "library_function",
    "load_weights",
    "raw_attr",
    "read_arrays",
]
