"""An iterator over a dataset, without restating the dataset's elements."""

from opsmith.core.graph import Graph
from opsmith.core.operands import Operand, Output
from opsmith.core.scope import Scope
from opsmith.datasets.elements import elements_attr
from opsmith.datasets.specs import TensorSpec, dtypes_of
from opsmith.errors import OpsmithValueError
from opsmith.functions.body import FunctionBody, innermost
from opsmith.functions.tracing import Subject
from opsmith.values.dtypes import Resource, Variant


def iterator_of(
    scope: Scope, dataset: Operand[Variant], *, name: str | None = None
) -> Output[Resource]:
    """The handle of a new iterator at the start of `dataset`, for `IteratorGetNext`.

    In a graph, an init op starts it. In a function, each call starts a new one.
    """
    scope = innermost(scope)
    is_shared = isinstance(scope.env, Graph) and not isinstance(scope.env, FunctionBody)
    if is_shared:
        scope = scope.with_init_scope()
    op_name = (scope if name is None else scope.with_name(name)).make_op_name(
        "Iterator"
    )
    with Subject("iterator_of", op_name).blamed():
        spec = TensorSpec.of(dataset)
        if spec.elements is None:
            raise OpsmithValueError(f"the elements of {dataset.name!r} are not known")
    attrs: dict[str, object] = {
        "output_types": dtypes_of(spec.elements),
        "output_shapes": [element.shape for element in spec.elements],
    }
    if any(element.elements for element in spec.elements):
        attrs |= elements_attr([spec])
    if is_shared:
        attrs |= {"shared_name": op_name, "container": ""}
    with scope.env._transaction():
        op_type = "IteratorV2" if is_shared else "AnonymousIteratorV3"
        builder = scope.env.op_builder(op_type, op_name, scope)
        builder._attrs = attrs
        handle = builder.build().outputs[0]
        inner = scope._at(f"{op_name}/", scope._device)
        inner.op_builder("MakeIterator", "start").add_input(dataset).add_input(
            handle
        ).build()
    return handle
