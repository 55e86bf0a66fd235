"""The backend of an `Eager` that has `check_numerics`."""

import functools
from typing import Any

from numpy.typing import NDArray

from opsmith.core.forms import OpForm
from opsmith.core.operands import Output
from opsmith.core.operation import Operation, OpFields, form_of, own_bytes_of
from opsmith.core.scope import Scope
from opsmith.engine.eager import EagerBackend
from opsmith.engine.eager_context import Kernel
from opsmith.engine.numerics import Checks, check_value
from opsmith.errors import InvalidArgumentError
from opsmith.locations import Location, user_location
from opsmith.protos.parsing import copy_of
from opsmith.values.dtypes import DType


class CheckedEagerBackend(EagerBackend):
    """Looks at each op's results, and runs copies of functions that look at theirs."""

    @functools.cached_property
    def _checks(self) -> Checks:
        return Checks(self)

    def add_constant(
        self,
        array: NDArray[Any],
        dtype: type[DType],
        name: str,
        scope: Scope | None,
        location: Location | None = None,
    ) -> Output[Any]:
        output = super().add_constant(array, dtype, name, scope)
        check_value(output, lambda: self._located(output.op, None))
        return output

    def add_op(self, fields: OpFields) -> Operation:
        try:
            op = super().add_op(fields)
        except InvalidArgumentError as error:
            raise self._checks.explain(error) from None
        for output in op.outputs:
            check_value(output, lambda: self._located(op, fields[7]))
        return op

    def _kernel_for(self, form: OpForm) -> Kernel:
        if not self.runs_functions(form.schema):
            return super()._kernel_for(form)
        node = copy_of(form.node)
        self.library.add_all(self._checks.redirect(node))
        return super()._kernel_for(OpForm(self.schema(node.op), node))

    def _located(self, op: Operation, location: Location | None) -> Operation:
        """An eager op does not keep the user's line, so this is a copy that does."""
        fields = form_of(op), op.name, (), (), "", own_bytes_of(op), None
        return Operation(self.env, (*fields, location or user_location()), 0)
