"""Optimizers, each a few lines over one of TensorFlow's `ResourceApply*` ops."""

import abc
import weakref
from collections.abc import Sequence
from typing import Any, TypeAlias

from opsmith.autodiff.differentiate import gradients
from opsmith.composites import Zeros
from opsmith.core.bindings import Op
from opsmith.core.environment import Environment
from opsmith.core.graph import Graph
from opsmith.core.operands import Operand, OperandLike
from opsmith.core.scope import Scope
from opsmith.errors import OpsmithTypeError, OpsmithValueError
from opsmith.ops import (
    Cast,
    NoOp,
    ResourceApplyAdam,
    ResourceApplyGradientDescent,
    ResourceApplyMomentum,
    ZerosLike,
)
from opsmith.variables.resource import ResourceVariable

__all__ = ["SGD", "Adam", "Momentum", "Optimizer"]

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
        variables: Sequence[Variable] | None = None,
    ) -> NoOp:
        """One step down `loss`, by default for all the graph's trainable variables.

        A run that fetches both gives the loss from before the step.
        """
        if not isinstance(scope.env, Graph):
            raise OpsmithTypeError(
                "minimize needs a graph; eagerly, pass a GradientTape's gradients to "
                "apply_gradients"
            )
        if variables is None:
            variables = _trainable(scope.env._init_env())
        with scope.env._transaction():
            found = gradients(scope, [loss], list(variables))
            after_loss = scope.with_control_dependencies([loss])
            return self.apply_gradients(after_loss, found, variables)

    def apply_gradients(
        self,
        scope: Scope,
        gradients: Sequence[Operand[Any] | None],
        variables: Sequence[Variable],
    ) -> NoOp:
        """Updates each variable by its gradient. Those with `None` stay as they are."""
        if len(gradients) != len(variables):
            raise OpsmithValueError(
                f"got {len(gradients)} gradients for {len(variables)} variables"
            )
        pairs = [
            (g, v) for g, v in zip(gradients, variables, strict=True) if g is not None
        ]
        if not pairs:
            raise OpsmithValueError(
                "no variable has a gradient, so nothing would train"
            )
        for _, variable in pairs:
            if not isinstance(variable, ResourceVariable):
                raise OpsmithTypeError(
                    f"can train only a ResourceVariable, not {variable!r:.60}"
                )
        scope = scope.with_name_as_sub_scope(type(self).__name__)
        # No variable may change while another's gradient can still read it.
        local = [g for g, _ in pairs if g.op.env is scope.env]
        ready = NoOp.create(scope.with_control_dependencies(local), name="ready")
        scope = scope.with_control_dependencies(None).with_control_dependencies([ready])
        updates = [self._update(v._placed(scope), v, gradient) for gradient, v in pairs]
        return NoOp.create(scope.with_control_dependencies(updates), name="step")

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
        if name not in slots:
            home = scope.with_init_scope()._at(
                f"{variable.op.name}/", variable.op.device
            )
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


def _trainable(env: Environment) -> list[Variable]:
    if not isinstance(env, Graph):
        raise OpsmithValueError(
            "name the variables: eager execution keeps no list of them"
        )
    return env.get_collection("trainable_variables")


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

    def _update(self, scope: Scope, variable: Variable, gradient: Operand[Any]) -> Op:
        # Each variable counts its own steps, so one that joins late is corrected rightly.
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
