"""The gradient rules, by op group.

For a complex tensor z, the gradient of a real loss L is dL/dRe(z) + i dL/dIm(z). So a
holomorphic op multiplies the incoming gradient by the conjugate of its derivative.
"""

# Loaded in this order until one has the rule that is looked for.
MODULES = (
    "identities",
    "arithmetic",
    "products",
    "activations",
    "reductions",
    "reshaping",
    "losses",
    "convolution",
    "pooling",
    "elementary",
    "slicing",
    "gathering",
    "normalization",
    "einsum",
    "segments",
    "diagonals",
    "linalg",
    "solvers",
    "special",
    "image",
    "spectral",
    "sparse",
    "quantization",
    "tensor_lists",
    "functions",
    "control_loops",
    "ragged",
    "containers",
    "tensor_arrays",
    "recurrent",
    "sampling",
)
