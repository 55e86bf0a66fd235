"""Small programs of ops, written once and run by opsmith and by TensorFlow alike."""

import functools
from collections.abc import Callable
from typing import NamedTuple

from tests.every_op.building import OP_DEFS
from tests.every_op.naming import parameter_names


class Case(NamedTuple):
    name: str
    program: Callable
    """Takes a `Recorder`, and calls ops on it by their own names."""


class Typed(NamedTuple):
    """A constant of a dtype that NumPy cannot state."""

    value: object
    dtype: type


class Body:
    """A function attr: `python(o, *arguments)`, and each argument's dtype and shape."""

    def __init__(self, python, *specs):
        self.python = python
        self.specs = [s if isinstance(s, tuple) else (s, ()) for s in specs]


class Table:
    """`table.Abs(x)` adds a case of one op, and `@table` one of several."""

    def __init__(self):
        self.cases = []

    def __call__(self, program, name=None):
        self.cases.append(Case(name or program.__name__, program))
        return program

    def __getattr__(self, op_name):
        if op_name not in OP_DEFS:
            raise AttributeError(op_name)
        return functools.partial(self.each, op_name)

    def each(self, op_names, /, *inputs, **attrs):
        """Adds a case for each op, all with these arguments."""
        for name in op_names.split():
            self(lambda o, name=name: getattr(o, name)(*inputs, **attrs), name)

    def family(self, op_names):
        """Adds `program(o, op)` as a case for each op."""

        def add(program):
            for name in op_names.split():
                self(lambda o, name=name: program(o, getattr(o, name)), name)

        return add


class Step(NamedTuple):
    op_name: str
    op: object
    compared: list
    """The outputs whose values are compared."""


class Stop(Exception):
    pass


class Recorder:
    """Builds a program's ops on a backend, stateful ones in the program's order.

    An op's `compare=` lists the outputs to compare. By default those are all that have
    a value. Without the step `omit`, the program ends at the next value.
    """

    def __init__(self, backend, folder=None, omit=None):
        self.backend = backend
        self.folder = folder
        self.steps = []
        self._omit = omit
        self._has_omitted = False
        self._controls = []

    def path(self, name):
        return str(self.folder / name)

    def __getattr__(self, op_name):
        return functools.partial(self._call, OP_DEFS[op_name])

    def _call(self, op_def, /, *inputs, compare=None, **attrs):
        if len(self.steps) == self._omit and not self._has_omitted:
            self._has_omitted = True
            return None
        names = parameter_names(op_def)
        given = dict(zip(names, inputs, strict=False)) | attrs
        if "shared_name" in names:
            given.setdefault("shared_name", f"resource_{len(self.steps)}")
        given = {name: self._convert(value) for name, value in given.items()}
        op, result = self.backend.build(op_def.name, given, self._controls)
        takes_refs = any(arg.is_ref for arg in op_def.input_arg)
        gives_refs = any(arg.is_ref for arg in op_def.output_arg)
        if op_def.is_stateful or takes_refs or not op_def.output_arg:
            self._controls = [op]
        if compare is None:
            compare = [
                index
                for index, output in enumerate(op.outputs)
                if output.dtype.name not in ("resource", "variant")
                and (takes_refs or not gives_refs)
            ]
        compared = [op.outputs[index] for index in compare]
        if gives_refs:
            compared = list(map(self._snapshot, compared))
        self.steps.append(Step(op_def.name, op, compared))
        if self._has_omitted and compared:
            raise Stop
        return result

    def _snapshot(self, reference):
        op, copy = self.backend.build("DeepCopy", {"x": reference}, self._controls)
        self._controls = [op]
        return copy

    def _convert(self, value):
        if isinstance(value, Typed):
            return self.backend.constant(*value)
        if isinstance(value, Body):
            return self.backend.function(value)
        return list(map(self._convert, value)) if isinstance(value, list) else value
