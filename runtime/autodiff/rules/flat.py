"""Ops that pass no gradient. Those with only integer outputs need no entry."""

_BY_DEFINITION = "StopGradient"
_STEPS = "Ceil Floor FloorDiv Rint Round TruncateDiv"
_OF_SHAPE_ALONE = "OnesLike ZerosLike"
_REINTERPRETATIONS = "Bitcast"
# A gradient ends at a variable, and does not go on to the values assigned to it.
_UPDATES = """
    Assign AssignAdd AssignSub ScatterAdd ScatterDiv ScatterMax ScatterMin ScatterMul
    ScatterNdAdd ScatterNdSub ScatterNdUpdate ScatterSub ScatterUpdate
"""

FLAT_OPS = frozenset(
    f"{_BY_DEFINITION} {_STEPS} {_OF_SHAPE_ALONE} {_REINTERPRETATIONS} {_UPDATES}".split()
)
