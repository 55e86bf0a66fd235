"""What all optimizers share: the order of a step, and the state beside each variable."""

import abc
import weakref
from collections.abc import Iterable
from typing import Any, TypeAlias

from opsmith.autodiff.differentiate import gradients, refusal
from opsmith.autodiff.rows import Rows, distinct, rows_of
from opsmith.composites import Zeros
from opsmith.core.bindings import Op
from opsmith.core.environment import Environment
from opsmith.core.operands import Operand, OperandLike
from opsmith.core.scope import Scope, altered, innermost
from opsmith.errors import OpsmithTypeError
from opsmith.functions.results import as_output
from opsmith.graphs.backend import backend_of, transaction
from opsmith.graphs.known_values import known_shape
from opsmith.ops import Cast, NoOp, Ops, ZerosLike
from opsmith.state.resource_variable import ResourceVariable, at_variable
from opsmith.training.arguments import Variable, as_list, as_variables, paired
from opsmith.training.clipping import clip_by_global_norm

Rate: TypeAlias = float | Operand[Any]
_Gradient: TypeAlias = Operand[Any] | list[Rows]


class Optimizer(abc.ABC):
    """Builds the ops of one training step. `learning_rate` may be a scalar operand."""

    def __init__(self, learning_rate: Rate) -> None:
        self.learning_rate = learning_rate
        self._slots = weakref.WeakKeyDictionary[Variable, dict[str, Variable]]()

    def minimize(
        self,
        scope: Scope,
        loss: Operand[Any],
        variables: Iterable[Variable] | None = None,
        *,
        max_norm: float | Operand[Any] | None = None,
    ) -> NoOp:
        """One step down `loss`, by default for all the graph's trainable variables.

        A run that fetches both gives the loss from before the step. `max_norm` clips
        the gradients by their global norm.
        """
        scope = innermost(scope)
        if backend_of(scope.env).graph is None:
            raise refusal(
                "minimize needs a graph; eagerly, pass a GradientTape's gradients to "
                "apply_gradients",
                OpsmithTypeError,
            )
        chosen = _trainable(scope.env) if variables is None else as_variables(variables)
        with transaction(scope):
            found = gradients(scope, [loss], chosen)
            if max_norm is not None:
                found, _ = clip_by_global_norm(scope, found, max_norm)
            after_loss = scope.with_control_dependencies([loss])
            return self.apply_gradients(after_loss, found, chosen)

    def apply_gradients(
        self,
        scope: Scope,
        gradients: Iterable[OperandLike[Any] | None],
        variables: Iterable[Variable],
    ) -> NoOp:
        """Updates each variable by its gradient. Those with `None` stay as they are."""
        scope = innermost(scope)
        pairs = paired(as_list(gradients, "gradients"), as_variables(variables))
        for _, variable in pairs:
            self._check(variable)
        scope = scope.with_name_as_sub_scope(type(self).__name__)
        with transaction(scope.with_init_scope()), transaction(scope):
            taken = [self._take(scope, *pair) for pair in pairs]
            # No variable may change while another's gradient can still read it.
            tensors = [tensor for each in taken for tensor in _tensors_of(each)]
            ready = NoOp.create(scope.with_control_dependencies(tensors), name="ready")
            scope = scope.with_control_dependencies(None)
            scope = scope.with_control_dependencies([ready])
            updates = [
                self._apply(Ops(at_variable(scope, variable)), variable, gradient)
                for gradient, (_, variable) in zip(taken, pairs, strict=True)
            ]
            return NoOp.create(scope.with_control_dependencies(updates), name="step")

    def state(self, scope: Scope, variables: Iterable[Variable]) -> list[Variable]:
        """The variables that it keeps beside these, made now if no step has made them.

        An eager checkpoint needs them in its list.
        """
        ops, chosen = Ops(innermost(scope)), as_variables(variables)
        for variable in chosen:
            self._check(variable)
        with transaction(ops.with_init_scope()):
            return [slot for each in chosen for slot in self._state(ops, each)]

    def _take(self, scope: Scope, gradient: Any, variable: Variable) -> _Gradient:
        """The gradient in the scope's environment, as rows if the update can use them."""
        parts = rows_of(gradient) if self._takes_rows() else []
        if not parts:
            return as_output(scope, gradient, variable.dtype)
        # A scatter would not notice that the gradient is for a table of another length.
        if not variable.shape.is_compatible_with(shape := known_shape(gradient)):
            raise refusal(
                f"the gradient for {variable.op.name!r} has shape {shape}, but the "
                f"variable has {variable.shape}"
            )
        return [
            Rows(as_output(scope, values), as_output(scope, ids), length)
            for values, ids, length in parts
        ]

    def _apply(self, ops: Ops, variable: Variable, gradient: _Gradient) -> Op:
        if isinstance(gradient, Operand):
            return self._update(ops, variable, gradient)
        # Even SGD needs a repeated row's sum, since its small steps would round away.
        update = self._update_rows(ops, variable, distinct(ops, gradient))
        # After a sparse op, TensorFlow copies the whole variable for each read, such as
        # the one that the next step's GatherV2 takes its rows from.
        after = ops.with_control_dependencies([update])
        return after.disable_copy_on_read(variable.handle)

    def _check(self, variable: Variable) -> None:  # noqa: B027
        """Raises if these settings cannot train the variable."""

    def _state(self, ops: Ops, variable: Variable) -> list[Variable]:
        return []

    @abc.abstractmethod
    def _update(self, ops: Ops, variable: Variable, gradient: Operand[Any]) -> Op: ...

    def _takes_rows(self) -> bool:
        """Whether the gradient of a gather goes to `_update_rows`."""
        return False

    def _update_rows(self, ops: Ops, variable: Variable, rows: Rows) -> Op:
        """Updates these rows, whose ids are a vector without repeats."""
        raise NotImplementedError

    def _rate(self, scope: Scope, variable: Variable) -> OperandLike[Any]:
        rate = self.learning_rate
        if isinstance(rate, Operand) and rate.dtype is not variable.dtype:
            return Cast.create(scope, rate, variable.dtype)
        return rate

    def _slot(
        self, scope: Scope, variable: Variable, name: str, scalar: float | None = None
    ) -> Variable:
        """State kept beside a variable: zeros of its shape, or else one scalar."""
        slots = self._slots.setdefault(variable, {})
        if name not in slots or not _is_usable(slots[name], variable, scope):
            init = at_variable(scope.with_init_scope(), variable)
            home = altered(init, prefix=f"{variable.op.name}/")
            initial: OperandLike[Any]
            if scalar is not None:
                initial = scalar
            elif variable.shape.is_fully_defined:
                initial = Zeros.create(
                    home, [size or 0 for size in variable.shape], variable.dtype
                )
            else:
                initial = ZerosLike.create(home, variable)
            shape = variable.shape if scalar is None else ()
            slots[name] = ResourceVariable.create(
                home, initial, variable.dtype, shape=shape, trainable=False, name=name
            )
        return slots[name]


def _tensors_of(gradient: _Gradient) -> list[Operand[Any]]:
    if isinstance(gradient, Operand):
        return [gradient]
    return [tensor for part in gradient for tensor in (part.values, part.ids)]


def _is_usable(slot: Variable, variable: Variable, scope: Scope) -> bool:
    """A slot is lost if it was rolled back, or made in a trace that had no graph."""
    homes = variable.op.env, backend_of(scope.env).init_env()
    return slot.op.env in homes and backend_of(slot.op.env).holds(slot.op)


def _trainable(env: Environment) -> list[Variable]:
    if (graph := backend_of(backend_of(env).init_env()).graph) is None:
        raise refusal("name the variables: eager execution keeps no list of them")
    # A loaded variable can be marked trainable, yet be in neither collection.
    listed = set(graph.collections.get("variables"))
    loaded = [v for v in graph.variables.values() if v.trainable and v not in listed]
    found = list(dict.fromkeys(graph.collections.get("trainable_variables") + loaded))
    if not found and graph.is_function:
        raise refusal("name the variables, or give Function.trace the graph's scope")
    return found
