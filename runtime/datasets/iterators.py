"""An iterator over a dataset, without restating the dataset's elements."""

from opsmith.core.builder import build_op
from opsmith.core.operands import Operand, Output
from opsmith.core.scope import Scope, altered, innermost, named
from opsmith.datasets.elements import elements_attr
from opsmith.datasets.specs import TensorSpec, dtypes_of
from opsmith.errors import OpsmithValueError
from opsmith.graphs.backend import backend_of, transaction
from opsmith.locations import Subject
from opsmith.values.dtypes import Resource, Variant


def iterator_of(
    scope: Scope, dataset: Operand[Variant], *, name: str | None = None
) -> Output[Resource]:
    """The handle of a new iterator at the start of `dataset`, for `IteratorGetNext`.

    In a graph, an init op starts it. In a function, each call starts a new one.
    """
    scope = innermost(scope)
    backend = backend_of(scope.env)
    is_shared = backend.graph is not None and not backend.is_function
    if is_shared:
        scope = scope.with_init_scope()
    op_name = named(scope, name).make_op_name("Iterator")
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
    with transaction(scope):
        op_type = "IteratorV2" if is_shared else "AnonymousIteratorV3"
        (handle,) = build_op(scope, op_type, op_name, (), attrs).outputs
        inner = altered(scope, prefix=f"{op_name}/")
        build_op(inner, "MakeIterator", inner.make_op_name("start"), [dataset, handle])
    return handle
