"""Where ops go: a graph, a function's body, or eager execution."""

import abc
import contextlib
from collections.abc import Iterable, Iterator
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any

from numpy.typing import NDArray

from opsmith.core.builder import OperationBuilder
from opsmith.core.forms import OpForm
from opsmith.core.names import NameTable, check_path
from opsmith.core.operands import Output
from opsmith.core.operation import Operation
from opsmith.core.registry import Registry, with_stock_ops
from opsmith.core.schema import OpSchema
from opsmith.errors import OpsmithTypeError, OpsmithValueError
from opsmith.protos.messages import FunctionDef
from opsmith.values.dtypes import DType
from opsmith.values.shapes import UNKNOWN_RANK, Shape

if TYPE_CHECKING:
    from opsmith.core.scope import Scope

Mark = tuple[int, int, int]
"""A graph's numbers of ops, functions and edits."""


class Environment(abc.ABC):
    """The base of `Graph` and `Eager`."""

    _traced_body: ContextVar["Environment | None"] = ContextVar("body", default=None)
    """The function being traced. Outer scopes and operands build their ops in it."""

    _has_references = False
    """If not, the environment refuses every op on references, with its own reason."""

    def __init__(self, registry: Registry) -> None:
        self.registry = with_stock_ops(registry)
        self._producer = registry.producer
        self._names = NameTable()

    def op_builder(
        self, type: str | OpSchema, name: str, scope: "Scope | None" = None
    ) -> OperationBuilder:
        """Starts an op with exactly this name. `scope` gives it a device and controls."""
        body = self._traced_body.get()
        if body is not None and scope is not None and body is not self:
            inner = body._adopt(scope)
            if inner is not scope:
                last = check_path(name).rpartition("/")[2]
                return body.op_builder(type, body._names.claim("", last), inner)
        if name is not self._names.latest:
            self._names.reserve(check_path(name))
        schema = type if isinstance(type, OpSchema) else self._schema(type)
        return OperationBuilder(self, schema, name, scope)

    if not TYPE_CHECKING:  # what `create` first asks of the scope that it is given

        def _refuse_as_scope(self, name):
            raise OpsmithTypeError(f"expected a Scope, not {self!r}; wrap it in Ops()")

        make_op_name = with_name = with_name_as_sub_scope = _refuse_as_scope

    def _schema(self, op_type: str) -> OpSchema:
        return self.registry[op_type]

    @abc.abstractmethod
    def _add_op(
        self,
        form: OpForm,
        name: str,
        inputs: tuple[Output[Any], ...],
        controls: tuple[Operation, ...],
        device: str,
        tensor_attrs: bytes,
        scope: "Scope | None",
    ) -> Operation:
        """Takes an op that has passed every check."""

    @abc.abstractmethod
    def _add_functions(self, definitions: Iterable[FunctionDef]) -> None: ...

    def _shape_of(self, output: Output[Any]) -> Shape:
        return UNKNOWN_RANK

    def _add_constant(
        self, array: NDArray[Any], dtype: type[DType], name: str, scope: "Scope | None"
    ) -> Output[Any]:
        """`array` already holds values of `dtype`, and `name` is reserved."""
        builder = OperationBuilder(self, self.registry["Const"], name, scope)
        return builder._build_constant(array, dtype).outputs[0]

    def _mark_init(self, op: Operation) -> None:
        op.is_init = True

    def _runs_functions(self, schema: OpSchema) -> bool:
        return bool(schema.function_attrs)

    def _is_recording(self) -> bool:
        """Whether a tape is watching the ops that run here."""
        return False

    def _init_env(self) -> "Environment":
        """Where this environment's init ops go."""
        return self

    def _can_capture(self, env: "Environment") -> bool:
        """Whether ops here may use operands of that other environment."""
        return False

    def _capture(self, output: Output[Any]) -> Output[Any]:
        """Stands here for an operand of an environment that `_can_capture` allows."""
        raise NotImplementedError

    def _adopt(self, scope: "Scope") -> "Scope":
        """Where an outer scope's ops go while this is being traced, or else `scope`."""
        return scope

    def _captured_by(self, op: Operation) -> Output[Any] | None:
        """The outer operand that `op` stands for, if `_capture` made it."""
        return None

    def _check_control(self, op: Operation) -> None:
        if op.env is not self:
            raise OpsmithValueError(f"control input {op.name!r} is in another graph")

    def _check_placeholders(self, attr_names: frozenset[str]) -> None:
        raise OpsmithValueError(
            f"the placeholder {min(attr_names)!r} has a meaning only inside a function"
        )

    def _mark(self) -> Mark:
        """A moment that `_roll_back` can return to."""
        return 0, 0, 0

    def _roll_back(self, mark: Mark) -> None:  # noqa: B027
        """Takes out what was added since `mark`. Eager ops leave nothing behind."""

    @contextlib.contextmanager
    def _transaction(self) -> Iterator[None]:
        """Adds nothing if the block raises."""
        mark = self._mark()
        try:
            yield
        except BaseException:
            self._roll_back(mark)
            raise
