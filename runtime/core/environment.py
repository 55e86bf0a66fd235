"""Where ops go: the object that users hold, and the contract of the one behind it."""

import abc
import contextlib
import weakref
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from numpy.typing import NDArray

from opsmith.core.builder import Draft, OperationBuilder
from opsmith.core.forms import constant_form
from opsmith.core.operands import Operand, Output
from opsmith.core.operation import Operation, OpFields
from opsmith.core.operators import traced_body
from opsmith.core.registry import Registry, with_stock_ops
from opsmith.core.schema import OpSchema
from opsmith.errors import OpsmithError, OpsmithTypeError, OpsmithValueError
from opsmith.locations import Location, Subject, user_location
from opsmith.protos.name_table import NameTable, check_path
from opsmith.values.dtypes import DType
from opsmith.values.shapes import UNKNOWN_RANK, Shape
from opsmith.values.tensors import tensor_attr_entry
from opsmith.wording import relabelled

if TYPE_CHECKING:
    from opsmith.core.comparison import Comparison
    from opsmith.core.scope import Scope

Mark = tuple[int, ...]
"""A moment that a target can return to."""


class Environment:
    """The base of `Graph` and `Eager`. It hands all work to its `BuildTarget`.

    The two are separate objects so that the target's members stay out of the public API.
    """

    def __init__(self, target: "BuildTarget") -> None:
        self.registry = target.registry
        self._target = target
        self._names = target.names

    def op_builder(
        self, type: str | OpSchema, name: str, scope: "Scope | None" = None
    ) -> OperationBuilder:
        """Starts an op with exactly this name. `scope` gives it a device and controls."""
        body = traced_body.get()
        if body and scope is not None and (inner := scope._inside(body)) is not scope:
            last = check_path(name).rpartition("/")[2]
            return body.env.op_builder(type, body.names.claim("", last), inner)
        if name is not self._names.latest:
            self._names.reserve(check_path(name))
        schema = type if isinstance(type, OpSchema) else self._target.schema(type)
        return OperationBuilder(self, schema, name, scope)

    if not TYPE_CHECKING:
        # `create` calls one of these first, so this catches a Graph given as its scope.
        def _refuse_as_scope(self, name):
            raise OpsmithTypeError(f"expected a Scope, not {self!r}; wrap it in Ops()")

        make_op_name = with_name = with_name_as_sub_scope = _refuse_as_scope

    def __repr__(self) -> str:
        return repr(self._target)


class BuildTarget(abc.ABC):
    """All that the builder asks of an environment. `graphs.backend` adds the rest."""

    env: Environment
    is_eager = False
    """Whether each op runs as it is built, so that its outputs have values."""
    has_references = False
    """Whether the builder checks reference inputs. If not, `add_op` refuses such ops."""

    def __init__(self, registry: Registry, names: NameTable) -> None:
        self.registry = with_stock_ops(registry)
        self.producer = registry.producer
        self.names = names
        self.pending_reads: set[weakref.ref[Comparison]] = set()
        """Comparisons of variables, to build before any op that could write to one."""

    @abc.abstractmethod
    def schema(self, op_type: str) -> OpSchema:
        """That of the function of this name, or else of the op."""

    @abc.abstractmethod
    def runs_functions(self, schema: OpSchema) -> bool: ...

    @abc.abstractmethod
    def complete(self, draft: Draft) -> None:
        """Traces callables in function attrs, passes captures, infers dataset attrs."""

    @abc.abstractmethod
    def index(self, x: Operand[Any], key: object) -> Output[Any]:
        """Builds `x[key]`."""

    @abc.abstractmethod
    def stock_package(self) -> str:
        """Imports the package of TensorFlow's own ops, and gives its name."""

    @abc.abstractmethod
    def add_op(self, fields: OpFields) -> Operation:
        """Takes an op that has passed every check."""

    def add_constant(
        self,
        array: NDArray[Any],
        dtype: type[DType],
        name: str,
        scope: "Scope | None",
        location: Location | None = None,
    ) -> Output[Any]:
        """`array` already holds values of `dtype`, and `name` is reserved."""
        schema = self.registry["Const"]
        try:
            value = tensor_attr_entry("value", array, dtype)
        except OpsmithError as error:
            raise relabelled(error, Subject("Const", name).label()) from None
        if scope is not None and not scope._is_bare:
            builder = OperationBuilder(self.env, schema, name, scope)
            return builder._build_constant(dtype, value).outputs[0]
        # A third of all ops are constants, and a builder would have nothing to add.
        form, location = constant_form(schema, dtype), location or user_location()
        return self.add_op((form, name, (), (), "", value, scope, location)).outputs[0]

    def shape_of(self, output: Output[Any]) -> Shape:
        return UNKNOWN_RANK

    def mark_init(self, op: Operation) -> None:
        op.is_init = True

    def init_env(self) -> Environment:
        """Where init ops go: for a function's body, to the outermost environment."""
        return self.env

    def can_use(self, env: Environment) -> bool:
        """Whether ops here may take operands of `env`, if need be through `capture`."""
        return env is self.env

    def capture(self, output: Output[Any]) -> Output[Any]:
        """What stands here for a tensor of another environment that this can use."""
        raise NotImplementedError

    def check_placeholders(self, attr_names: frozenset[str]) -> None:
        """Raises unless attr values may stand for these attrs of a function."""
        raise OpsmithValueError(
            f"the placeholder {min(attr_names)!r} has a meaning only inside a function"
        )

    def holds(self, op: Operation) -> bool:
        """Whether one of its ops is still there. A failure may have rolled it back."""
        return True

    def mark(self) -> Mark:
        return ()

    def roll_back(self, mark: Mark) -> None:  # noqa: B027
        """Undoes all that was added or edited since `mark`, if this keeps its ops."""

    @contextlib.contextmanager
    def transaction(self) -> Iterator[None]:
        """Adds nothing if the block raises."""
        mark = self.mark()
        try:
            yield
        except BaseException:
            self.roll_back(mark)
            raise
