"""The steps of `opsmith convert`, from an opened model to the one to write."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from opsmith import transforms
from opsmith.core.operands import Output
from opsmith.core.operation import form_of
from opsmith.core.registry import Registry
from opsmith.errors import OpsmithLookupError, OpsmithValueError
from opsmith.graphs.backend import graph_of
from opsmith.graphs.known_values import known_shape
from opsmith.models.opening import DEFAULT_SIGNATURE, Ends, Model, ends_of, key_of
from opsmith.protos.op_kinds import INPUTS
from opsmith.protos.tensor_names import components, parse_input
from opsmith.transforms.pruning import cut
from opsmith.transforms.shapes import fits
from opsmith.transforms.sharing import share_constants
from opsmith.values.shapes import ShapeLike, as_shape
from opsmith.wording import listing


@dataclass(frozen=True)
class Options:
    signatures: Sequence[str] = ()
    inputs: Sequence[str] = ()
    outputs: Sequence[str] = ()
    shapes: Mapping[str, ShapeLike | None] = field(default_factory=dict)
    freeze: bool = False
    optimize: bool = False
    clear_devices: bool = False
    registry: Registry | None = None


class Conversion(NamedTuple):
    model: Model
    reference: Model
    """What `model` must agree with. It has the same signatures, under the same keys."""
    widened: Sequence[str]
    """The inputs whose new shapes the original would refuse."""


def convert(source: Model, options: Options) -> Conversion:
    if options.inputs or options.outputs:
        reference, model = _cut(source, options)
    else:
        names = [source.signature(x) for x in options.signatures] or source.signatures
        if not names:
            raise OpsmithValueError("the model has no outputs to keep; give --output")
        chosen = {name: source.signatures[name] for name in names}
        reference = model = Model(source.graph, chosen, source.session, source.tags)
    ends = model.signatures
    kept = [x for each in ends.values() for side in each for x in side.values()]
    for definition in filter(None, map(model.definition, ends)):
        # An output may be an op that is run for its effect.
        kept += [info.name for _, info in components(definition.outputs.items())]
    shapes = {
        tensor: shape
        for key, shape in options.shapes.items()
        for tensor in _inputs_named(model, key)
    }
    widened = [x.name for x in shapes if not fits(as_shape(shapes[x]), known_shape(x))]
    if widened:
        pruned = transforms.prune(model.graph, kept)
        graph = transforms.set_shapes(pruned, {x.name: shapes[x] for x in shapes})
        reference = model.with_graph(graph, ends)

    if options.freeze or options.optimize:
        graph = transforms.freeze(model.session(), kept)
    else:
        graph = transforms.prune(model.graph, kept)
    if shapes:
        graph = transforms.set_shapes(graph, {x.name: shapes[x] for x in shapes})
    if options.clear_devices:
        graph = transforms.clear_devices(graph)
    if options.optimize:
        graph = transforms.fold_batch_norms(transforms.fold_constants(graph))
        if len(ends) > 1:  # Each signature's copy of a layer was folded on its own.
            graph = share_constants(graph)
    if options.optimize or options.freeze:
        graph = transforms.prune(graph, kept)
    if options.registry is not None:
        graph = transforms.retarget(graph, options.registry)
    return Conversion(model.with_graph(graph, ends), reference, widened)


def with_names_of(model: Model, signature: Ends, names: Sequence[str]) -> Model:
    """The model, inlined if that is what it takes to have tensors of these names."""
    ops = graph_of(model.graph).ops_by_name
    keys = {*signature.inputs, *signature.outputs}
    if all(x in keys or parse_input(x).source in ops for x in names):
        return model
    return _inlined(model, signature)


def _inlined(model: Model, signature: Ends) -> Model:
    own = [x for side in signature for x in side.values()]
    graph = transforms.prune(model.graph, own) if signature.outputs else model.graph
    return model.with_graph(transforms.inline(graph), model.signatures)


def chosen_signature(model: Model, name: str | None) -> tuple[str, Ends]:
    """A graph may have no signature, and be used through the names of its tensors."""
    if name is None and not model.signatures:
        return DEFAULT_SIGNATURE, Ends({}, {})
    name = model.signature(name)
    return name, model.signatures[name]


def named_tensors(
    model: Model, keys: Mapping[str, str], names: Sequence[str]
) -> dict[str, Output[Any]]:
    """Each name is a key of the signature, or else a tensor's."""
    tensors = {name: _tensor(model, keys.get(name, name)) for name in names}
    return {name if name in keys else key_of(name): x for name, x in tensors.items()}


def _tensor(model: Model, name: str) -> Output[Any]:
    """Takes the end of a name too, since `inspect` and `draw` leave out the calls."""
    ops, source = graph_of(model.graph).ops_by_name, parse_input(name).source
    longer = [] if source in ops else [x for x in ops if x.endswith(f"/{source}")]
    if len(longer) > 1:
        raise OpsmithLookupError(f"{name!r} could be any of {listing(longer)}")
    return model.graph.output("".join(longer).removesuffix(source) + name)


def _cut(source: Model, options: Options) -> tuple[Model, Model]:
    """The whole model and the part between the cuts, each with the new signature."""
    if len(options.signatures) > 1:
        raise OpsmithValueError("--input and --output cut one signature, not several")
    name, old = chosen_signature(source, next(iter(options.signatures), None))
    whole = with_names_of(source, old, [*options.inputs, *options.outputs])
    # A call computes all its results, so to keep only some takes its body.
    is_partial = bool(options.outputs and old.outputs.keys() - set(options.outputs))
    if is_partial and whole is source and old.outputs.keys() & options.outputs:
        whole = _inlined(source, old)
    inputs = named_tensors(whole, old.inputs, options.inputs)
    # An input of the signature that is no placeholder must be cut at too.
    inner = {
        k: x for k, x in whole.tensors(old.inputs).items() if x.op.type not in INPUTS
    }
    outputs = named_tensors(
        whole, {**old.inputs, **old.outputs}, options.outputs or list(old.outputs)
    )
    if not outputs:
        raise OpsmithValueError("the model has no outputs to keep; give --output")
    if is_partial and whole is not source:
        outputs = {k: _apart(x) if k in old.outputs else x for k, x in outputs.items()}
    graph, new_names = cut(whole.graph, outputs, inner | inputs, is_partial=is_partial)
    keys = {tensor: key for key, tensor in old.inputs.items()}
    keys |= {new_names.get(x.name, x.name): key for key, x in (inner | inputs).items()}
    needed = ends_of([graph.output(x.name) for x in outputs.values()]).inputs
    fed = {keys.get(tensor, key): tensor for key, tensor in needed.items()}
    if unused := inputs.keys() - fed.keys():
        raise OpsmithValueError(
            f"the outputs do not depend on --input {listing(unused)}"
        )
    results = {key: x.name for key, x in outputs.items()}
    before = fed | {key: x.name for key, x in (inner | inputs).items() if key in fed}
    part = whole.with_graph(graph, {name: Ends(fed, results)})
    given = whole.tensors(before).values()
    if set(ends_of(list(outputs.values()), given).inputs.values()) - {*before.values()}:
        return part, part  # The whole model waits for an input that the part has lost.
    ends = {name: Ends(before, results)}
    return Model(whole.graph, ends, whole.session, whole.tags), part


def _apart(x: Output[Any]) -> Output[Any]:
    """Goes behind the op that joins an inlined call's results, which needs them all."""
    is_joint = x.op.type == "IdentityN" and form_of(x.op).attrs.keys() == {"T"}
    return x.op.inputs[x.index] if is_joint and not x.op.control_inputs else x


def _inputs_named(model: Model, name: str) -> list[Output[Any]]:
    """Several signatures may have an input of one key."""
    inputs = [x for ends in model.signatures.values() for x in ends.inputs.items()]
    found = [x for key, x in inputs if name == key or x in (name, f"{name}:0")]
    if not found:
        raise OpsmithLookupError(
            f"--shape: there is no input {name!r}; the inputs are {listing(dict(inputs))}"
        )
    return list(map(model.graph.output, found))
