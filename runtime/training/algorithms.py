"""The optimizers. Each updates a whole variable, or only the rows that were gathered."""

from collections.abc import Iterable
from typing import Any

from opsmith.autodiff.differentiate import refusal
from opsmith.autodiff.rows import Rows
from opsmith.core.bindings import Op
from opsmith.core.operands import Operand
from opsmith.ops import Ops
from opsmith.training.arguments import Variable, as_variables
from opsmith.training.optimizer import Optimizer, Rate
from opsmith.values.literals import to_array


class SGD(Optimizer):
    """`variable -= learning_rate * gradient`. Of a gathered variable, only those rows."""

    def _takes_rows(self) -> bool:
        return True

    def _update(self, ops: Ops, variable: Variable, gradient: Operand[Any]) -> Op:
        rate = self._rate(ops, variable)
        return ops.resource_apply_gradient_descent(variable.handle, rate, gradient)

    def _update_rows(self, ops: Ops, variable: Variable, rows: Rows) -> Op:
        steps = ops.mul(rows.values, self._rate(ops, variable))
        return ops.resource_scatter_sub(variable.handle, rows.ids, steps)


class Momentum(Optimizer):
    """`velocity = momentum * velocity + gradient; variable -= learning_rate * velocity`.

    With `lazy`, rows that a step does not gather keep their value and their velocity.
    """

    def __init__(
        self,
        learning_rate: Rate,
        momentum: float = 0.9,
        *,
        nesterov: bool = False,
        lazy: bool = False,
    ) -> None:
        super().__init__(learning_rate)
        self.momentum = momentum
        self.nesterov = nesterov
        self.lazy = lazy

    def _takes_rows(self) -> bool:
        return self.lazy

    def _state(self, ops: Ops, variable: Variable) -> list[Variable]:
        return [self._slot(ops, variable, "velocity")]

    def _update(self, ops: Ops, variable: Variable, gradient: Operand[Any]) -> Op:
        (velocity,) = self._state(ops, variable)
        return ops.resource_apply_momentum(
            variable.handle,
            velocity.handle,
            self._rate(ops, variable),
            gradient,
            self.momentum,
            use_nesterov=self.nesterov,
        )

    def _update_rows(self, ops: Ops, variable: Variable, rows: Rows) -> Op:
        (velocity,) = self._state(ops, variable)
        return ops.resource_sparse_apply_momentum(
            variable.handle,
            velocity.handle,
            self._rate(ops, variable),
            rows.values,
            rows.ids,
            self.momentum,
            use_nesterov=self.nesterov,
        )


class Adam(Optimizer):
    """Adam, with `epsilon` added before the bias correction, as TensorFlow's op does.

    With `lazy`, rows that a step does not gather keep their value and their averages.
    """

    def __init__(
        self,
        learning_rate: Rate = 0.001,
        *,
        beta1: float = 0.9,
        beta2: float = 0.999,
        epsilon: float = 1e-8,
        lazy: bool = False,
    ) -> None:
        super().__init__(learning_rate)
        self.beta1 = beta1
        self.beta2 = beta2
        self.epsilon = epsilon
        self.lazy = lazy

    def _takes_rows(self) -> bool:
        return self.lazy

    def _check(self, variable: Variable) -> None:
        def misfit(name: str, value: float, bounds: str) -> Exception:
            return refusal(
                f"{type(self).__name__}'s {name} is {value}, but must be {bounds} when "
                f"rounded to {variable.dtype.name}, the dtype of {variable.op.name!r}"
            )

        for name, beta in ("beta1", self.beta1), ("beta2", self.beta2):
            if not 0 <= to_array(beta, variable.dtype).real < 1:
                raise misfit(name, beta, "at least 0 and below 1")
        if self.epsilon and not to_array(self.epsilon, variable.dtype).real > 0:
            raise misfit("epsilon", self.epsilon, "above 0")

    def _state(self, ops: Ops, variable: Variable) -> list[Variable]:
        # Each variable has its own powers, so that its bias correction is right even if
        # it starts training later than the others.
        return [
            self._slot(ops, variable, "beta1_power", self.beta1),
            self._slot(ops, variable, "beta2_power", self.beta2),
            self._slot(ops, variable, "m"),
            self._slot(ops, variable, "v"),
        ]

    def _update(self, ops: Ops, variable: Variable, gradient: Operand[Any]) -> Op:
        *_, m, v = self._state(ops, variable)
        (power1, power2), advances = self._advance(ops, variable)
        update = ops.resource_apply_adam(
            variable.handle,
            m.handle,
            v.handle,
            power1,
            power2,
            self._rate(ops, variable),
            self.beta1,
            self.beta2,
            self.epsilon,
            gradient,
        )
        return ops.with_control_dependencies([update, *advances]).no_op()

    def _update_rows(self, ops: Ops, variable: Variable, rows: Rows) -> Op:
        """TensorFlow has no sparse Adam op, so this does the dense op's arithmetic."""
        *_, m, v = self._state(ops, variable)
        (power1, power2), updates = self._advance(ops, variable)
        gradient, ids, _ = rows

        def averaged(slot: Variable, value: Operand[Any], beta: float) -> Operand[Any]:
            old = ops.resource_gather(slot.handle, ids, slot.dtype)
            new = old + (value - old) * (1 - ops.constant(beta, slot.dtype))
            updates.append(ops.resource_scatter_update(slot.handle, ids, new))
            return new

        mean = averaged(m, gradient, self.beta1)
        mean_square = averaged(v, ops.square(gradient), self.beta2)
        rate = ops.sqrt(1 - power2) * self._rate(ops, variable) / (1 - power1)
        steps = mean * rate / (ops.sqrt(mean_square) + self.epsilon)
        updates.append(ops.resource_scatter_sub(variable.handle, ids, steps))
        return ops.with_control_dependencies(updates).no_op()

    def _advance(
        self, ops: Ops, variable: Variable
    ) -> tuple[list[Operand[Any]], list[Op]]:
        """This step's powers of the betas, and the ops that store the next step's."""
        slots, betas = self._state(ops, variable)[:2], (self.beta1, self.beta2)
        powers: list[Operand[Any]] = [slot.read(ops) for slot in slots]
        return powers, [
            slot.assign(ops, power * beta)
            for slot, power, beta in zip(slots, powers, betas, strict=True)
        ]


class AdamW(Adam):
    """Adam, after `variable -= learning_rate * weight_decay * variable`.

    Variables in `exempt` do not decay. With `lazy`, only the gathered rows do.
    """

    def __init__(
        self,
        learning_rate: Rate = 0.001,
        *,
        weight_decay: float = 0.01,
        exempt: Iterable[Variable] = (),
        beta1: float = 0.9,
        beta2: float = 0.999,
        epsilon: float = 1e-8,
        lazy: bool = False,
    ) -> None:
        super().__init__(
            learning_rate, beta1=beta1, beta2=beta2, epsilon=epsilon, lazy=lazy
        )
        self.weight_decay = weight_decay
        self._exempt = set(as_variables(exempt, "exempt"))

    def _update(self, ops: Ops, variable: Variable, gradient: Operand[Any]) -> Op:
        if variable not in self._exempt:
            decay = variable.read(ops) * self._decay(ops, variable)
            ops = ops.with_control_dependencies([variable.assign_sub(ops, decay)])
        return super()._update(ops, variable, gradient)

    def _update_rows(self, ops: Ops, variable: Variable, rows: Rows) -> Op:
        if variable not in self._exempt:
            old = ops.resource_gather(variable.handle, rows.ids, variable.dtype)
            decay = old * self._decay(ops, variable)
            decayed = ops.resource_scatter_sub(variable.handle, rows.ids, decay)
            ops = ops.with_control_dependencies([decayed])
        return super()._update_rows(ops, variable, rows)

    def _decay(self, ops: Ops, variable: Variable) -> Operand[Any]:
        share = ops.constant(self.weight_decay, variable.dtype)
        return share * self._rate(ops, variable)
