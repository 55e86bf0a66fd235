"""The op types and free attrs that mean something to opsmith itself."""

import re

CALLS = ("PartitionedCall", "StatefulPartitionedCall")
PLACEHOLDERS = ("Placeholder", "PlaceholderV2")
INPUTS = (*PLACEHOLDERS, "PlaceholderWithDefault")
REFERENCE_VARIABLES = ("VariableV2", "Variable")
VARIABLES = ("VarHandleOp", *REFERENCE_VARIABLES)
# The stateful ops whose order matters only against ops that write.
READS = (
    "LookupTableFindV2",
    "LookupTableSizeV2",
    "ReadVariableOp",
    "ResourceGather",
    "ResourceGatherNd",
    "VariableShape",
)

# TensorFlow 1's branches and loops. A loop is a cycle from a NextIteration to a Merge.
SWITCHES = ("Switch", "RefSwitch")
MERGES = ("Merge", "RefMerge")
ENTERS = ("Enter", "RefEnter")
NEXT_ITERATIONS = ("NextIteration", "RefNextIteration")
LOOP_OPS = (*ENTERS, *NEXT_ITERATIONS, "Exit", "RefExit")
FLOW_OPS = frozenset([*SWITCHES, *MERGES, *LOOP_OPS])
"""Whether and how often an op runs depends on those among its ancestors."""

HIDES_STATE = re.compile(
    r"ReadFile|MatchingFiles|GenerateVocabRemapping|PyFunc|Debug|TPU|Xla|Collective"
    r"|CrossReplica|.*AllToAll|Fractional(Avg|Max)Pool$"
).match
"""Matches ops that do not say they have state, yet depend on where or when they run."""

UNSPECIFIED_VALUES = re.compile(r"Empty:output|.*:reserve_space\w*").fullmatch
"""Matches `Op:output` for outputs that may hold any bits, a NaN's among them."""

SHAPES_ATTR = "_output_shapes"
INIT_ATTR = "_opsmith_init"
ROWS_ATTR = "_opsmith_rows"
"""Marks the ops that make the gradient of a gather dense."""
COLOCATION_ATTR = "_class"
COLOCATION_PREFIX = "loc:@"

ANONYMOUS = "cd2c89b7-88b7-44c8-ad83-06c2a9158347"
"""Each op with this `shared_name` gets a resource of its own, freed with its handle."""
UNSET = "unset:"
"""Starts the `shared_name` of an eager variable that is declared without a value.

It cannot be anonymous, since TensorFlow would read it as an empty tensor and not fail.
"""

LAST_WITHOUT_SCALAR_PLACEHOLDERS = 21
"""Up to this GraphDef version, a placeholder's `shape {}` means unknown rank."""
