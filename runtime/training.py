"""Optimizers, each a few lines over one of TensorFlow's `ResourceApply*` ops."""

import abc
import weakref
from collections.abc import Iterable, Mapping
from typing import Any, TypeAlias

from opsmith.autodiff.differentiate import gradients, refusal
from opsmith.composites import Zeros
from opsmith.core.bindings import Op
from opsmith.core.environment import Environment
from opsmith.core.operands import Operand, OperandLike
from opsmith.core.scope import Scope, altered, innermost
from opsmith.errors import OpsmithTypeError
from opsmith.functions.results import as_output
from opsmith.graphs.backend import backend_of, transaction
from opsmith.ops import (
    Cast,
    NoOp,
    ResourceApplyAdam,
    ResourceApplyGradientDescent,
    ResourceApplyMomentum,
    ZerosLike,
)
from opsmith.state.resource_variable import ResourceVariable, at_variable
from opsmith.values.literals import to_array

__all__ = ["SGD", "Adam", "AdamW", "Momentum", "Optimizer"]

Rate: TypeAlias = float | Operand[Any]
Variable: TypeAlias = ResourceVariable[Any]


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
    ) -> NoOp:
        """One step down `loss`, by default for all the graph's trainable variables.

        A run that fetches both gives the loss from before the step.
        """
        scope = innermost(scope)
        if backend_of(scope.env).graph is None:
            raise refusal(
                "minimize needs a graph; eagerly, pass a GradientTape's gradients to "
                "apply_gradients",
                OpsmithTypeError,
            )
        chosen = _trainable(scope.env) if variables is None else _checked(variables)
        with transaction(scope):
            found = gradients(scope, [loss], chosen)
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
        pairs = _pairs(_as_list(gradients, "gradients"), _checked(variables))
        for _, variable in pairs:
            self._check(variable)
        scope = scope.with_name_as_sub_scope(type(self).__name__)
        with transaction(scope.with_init_scope()), transaction(scope):
            # No variable may change while another's gradient can still read it.
            tensors = [as_output(scope, g, variable.dtype) for g, variable in pairs]
            ready = NoOp.create(scope.with_control_dependencies(tensors), name="ready")
            scope = scope.with_control_dependencies(None)
            scope = scope.with_control_dependencies([ready])
            updates = [
                self._update(at_variable(scope, variable), variable, gradient)
                for gradient, (_, variable) in zip(tensors, pairs, strict=True)
            ]
            return NoOp.create(scope.with_control_dependencies(updates), name="step")

    def _check(self, variable: Variable) -> None:  # noqa: B027
        """Raises if these settings cannot train the variable."""

    @abc.abstractmethod
    def _update(
        self, scope: Scope, variable: Variable, gradient: Operand[Any]
    ) -> Op: ...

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


def _as_list(values: object, argument: str) -> list[Any]:
    if isinstance(values, Operand | Mapping) or not isinstance(values, Iterable):
        raise refusal(f"{argument} takes a list, not {values!r:.60}", OpsmithTypeError)
    return list(values)


def _checked(variables: object) -> list[Variable]:
    found: dict[Variable, None] = {}
    for variable in _as_list(variables, "variables"):
        if not isinstance(variable, ResourceVariable):
            raise refusal(
                f"can train only a ResourceVariable, not {variable!r:.60}",
                OpsmithTypeError,
            )
        if variable in found:
            raise refusal(f"{variable.op.name!r} is listed twice, so would step twice")
        found[variable] = None
    return list(found)


def _pairs(grads: list[Any], variables: list[Variable]) -> list[tuple[Any, Variable]]:
    if len(grads) != len(variables):
        raise refusal(f"got {len(grads)} gradients for {len(variables)} variables")
    pairs = [(g, v) for g, v in zip(grads, variables, strict=True) if g is not None]
    if not pairs:
        raise refusal("no variable has a gradient, so nothing would train")
    for gradient, variable in pairs:
        if isinstance(gradient, Operand) and gradient.dtype is not variable.dtype:
            raise refusal(
                f"the gradient for {variable.op.name!r} is {gradient.dtype.name}, but "
                f"the variable is {variable.dtype.name}",
                OpsmithTypeError,
            )
    return pairs


class SGD(Optimizer):
    """`variable -= learning_rate * gradient`."""

    def _update(self, scope: Scope, variable: Variable, gradient: Operand[Any]) -> Op:
        rate = self._rate(scope, variable)
        return ResourceApplyGradientDescent.create(
            scope, variable.handle, rate, gradient
        )


class Momentum(Optimizer):
    """`velocity = momentum * velocity + gradient; variable -= learning_rate * velocity`."""

    def __init__(
        self, learning_rate: Rate, momentum: float = 0.9, *, nesterov: bool = False
    ) -> None:
        super().__init__(learning_rate)
        self.momentum = momentum
        self.nesterov = nesterov

    def _update(self, scope: Scope, variable: Variable, gradient: Operand[Any]) -> Op:
        return ResourceApplyMomentum.create(
            scope,
            variable.handle,
            self._slot(scope, variable, "velocity").handle,
            self._rate(scope, variable),
            gradient,
            self.momentum,
            use_nesterov=self.nesterov,
        )


class Adam(Optimizer):
    """Adam, with `epsilon` added before the bias correction, as TensorFlow's op does."""

    def __init__(
        self,
        learning_rate: Rate = 0.001,
        *,
        beta1: float = 0.9,
        beta2: float = 0.999,
        epsilon: float = 1e-8,
    ) -> None:
        super().__init__(learning_rate)
        self.beta1 = beta1
        self.beta2 = beta2
        self.epsilon = epsilon

    def _check(self, variable: Variable) -> None:
        def misfit(name: str, value: float, bounds: str) -> Exception:
            return refusal(
                f"Adam's {name} is {value}, but must be {bounds} when rounded to "
                f"{variable.dtype.name}, the dtype of {variable.op.name!r}"
            )

        for name, beta in ("beta1", self.beta1), ("beta2", self.beta2):
            if not 0 <= to_array(beta, variable.dtype).real < 1:
                raise misfit(name, beta, "at least 0 and below 1")
        if self.epsilon and not to_array(self.epsilon, variable.dtype).real > 0:
            raise misfit("epsilon", self.epsilon, "above 0")

    def _update(self, scope: Scope, variable: Variable, gradient: Operand[Any]) -> Op:
        # Each variable has its own powers, so that its bias correction is right even if
        # it starts training later than the others.
        powers = [
            self._slot(scope, variable, "beta1_power", self.beta1),
            self._slot(scope, variable, "beta2_power", self.beta2),
        ]
        power1, power2 = (power.read(scope) for power in powers)
        update = ResourceApplyAdam.create(
            scope,
            variable.handle,
            self._slot(scope, variable, "m").handle,
            self._slot(scope, variable, "v").handle,
            power1,
            power2,
            self._rate(scope, variable),
            self.beta1,
            self.beta2,
            self.epsilon,
            gradient,
        )
        decays = [
            powers[0].assign(scope, power1 * self.beta1),
            powers[1].assign(scope, power2 * self.beta2),
        ]
        return NoOp.create(scope.with_control_dependencies([update, *decays]))


class AdamW(Adam):
    """Adam, after `variable -= learning_rate * weight_decay * variable`."""

    def __init__(
        self,
        learning_rate: Rate = 0.001,
        *,
        weight_decay: float = 0.01,
        beta1: float = 0.9,
        beta2: float = 0.999,
        epsilon: float = 1e-8,
    ) -> None:
        super().__init__(learning_rate, beta1=beta1, beta2=beta2, epsilon=epsilon)
        self.weight_decay = weight_decay

    def _update(self, scope: Scope, variable: Variable, gradient: Operand[Any]) -> Op:
        decay = variable.read(scope) * self.weight_decay * self._rate(scope, variable)
        after = scope.with_control_dependencies([variable.assign_sub(scope, decay)])
        return super()._update(after, variable, gradient)
