"""Puts a model's graph, functions and tables together as the text of one module."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from google.protobuf import text_format

from opsmith.decompiler import reading
from opsmith.decompiler.formatting import format_lines
from opsmith.decompiler.names import Imports, Namespace, function_variable
from opsmith.decompiler.packages import Packages
from opsmith.decompiler.statements import Module, Statements
from opsmith.decompiler.values import Speller, Stored, quote, spell_dict, spell_list
from opsmith.errors import OpsmithError
from opsmith.generator.formatting import Progress
from opsmith.generator.render import render_template
from opsmith.graphs.function_defs import FunctionOps, dtype_of_argument
from opsmith.graphs.graph import OpGraph
from opsmith.graphs.library import Definition
from opsmith.protos.messages import FunctionDef, GraphDef, MetaGraphDef, OpDef
from opsmith.protos.parsing import copy_of
from opsmith.values.dtypes import DType


@dataclass(frozen=True)
class Decompiled:
    source: str
    arrays: Mapping[str, Stored]
    notes: list[str]
    """What could not be written as code, and why."""


@dataclass(frozen=True)
class _Function:
    header: list[str]
    name: str
    parameters: list[str]
    result: str
    lines: list[str]


def decompile(
    meta_graph: MetaGraphDef,
    packages: Packages,
    progress: Progress = lambda done, total: None,
) -> Decompiled:
    reading.check_ops_known(meta_graph.graph_def, packages.registry)
    graph = reading.load_graph(meta_graph.graph_def, packages.registry)
    writer = Writer(graph, packages)
    functions = [writer.function(each) for each in graph.library.definitions.values()]
    lines = writer.build(meta_graph.graph_def)
    return writer.finish(
        "decompiled.py",
        functions,
        progress,
        lines=lines,
        signatures=_signatures(meta_graph),
        output_shapes=writer.output_shapes,
    )


class Writer:
    def __init__(
        self, graph: OpGraph, packages: Packages, reserved: Sequence[str] = ()
    ) -> None:
        namespace = Namespace()
        for name in reserved:
            namespace.claim(name)
        names = {
            name: namespace.claim(function_variable(name)) for name in graph.library
        }
        self.imports = Imports(namespace)
        self.speller = Speller(self.imports, names)
        self.output_shapes: dict[str, dict[str, str]] = {}
        self.details: dict[str, list[str]] = {}
        self.notes: list[str] = []
        self._graph = graph
        self.module = Module(packages, namespace, self.speller)

    def build(self, graph_def: GraphDef) -> list[str]:
        """The lines of `build`. Call it last, as it uses what `function` collects."""
        statements = self._statements("", reading.graph_body(self._graph))
        lines = self.opening(graph_def, "scope")
        has_gap = len(lines) > 1 and statements.lines
        return lines + [""] * bool(has_gap) + statements.lines

    def opening(self, graph_def: GraphDef, scope: str) -> list[str]:
        """The lines that set up the scope and the library, once all ops are spelt."""
        options = [scope]
        if self.output_shapes:
            options.append("output_shapes=OUTPUT_SHAPES")
        if packages := sorted(self.module.builder_packages):
            aliases = map(self.imports.package, packages)
            options.append(f"packages={spell_list(aliases)}")
        if self.module.has_removed_ops:
            options.append(f"producer={self._graph.producer}")
        lines = [f"scope = ExactScope({', '.join(options)})"]
        return lines + self._library(graph_def)

    def finish(
        self,
        template: str,
        functions: Sequence[_Function],
        progress: Progress,
        **values: object,
    ) -> Decompiled:
        imports, arrays = self.imports, self.speller.arrays
        imports.add("Scope", "ExactScope")
        if functions:
            imports.add("library_function")
        if arrays:
            imports.add("Path", "read_arrays")
        text = render_template(
            template,
            has_arrays=bool(arrays),
            imports=imports.sections(),
            functions=functions,
            details=self.details,
            **values,
        )
        return Decompiled(format_lines(text, progress), arrays, self.notes)

    def _library(self, graph_def: GraphDef) -> list[str]:
        library, name_of = graph_def.library, self.speller.function_name
        gradients = {
            "gradients": {x.function_name: x.gradient_func for x in library.gradient},
            "registered_gradients": {
                x.registered_op_type: x.gradient_func
                for x in library.registered_gradients
            },
        }
        options = ["details=FUNCTION_DETAILS"] if self.details else []
        for option, pairs in gradients.items():
            if pairs:
                spelt = spell_dict({key: name_of(pairs[key]) for key in pairs})
                options.append(f"{option}={spelt}")
        if not (options or library.function):
            return []
        arguments = ["scope", spell_list(self.speller.functions.values()), *options]
        return [f"{self.imports['add_functions']}({', '.join(arguments)})"]

    def function(self, definition: Definition) -> _Function:
        signature, speller = definition.proto.signature, self.speller
        name, python_name = signature.name, speller.functions[signature.name]
        parameters = ["scope: ExactScope"]
        rest = copy_of(definition.proto)
        rest.signature.ClearField("name")
        try:
            inputs, outputs = (
                {arg.name: dtype_of_argument(arg) for arg in args}
                for args in (signature.input_arg, signature.output_arg)
            )
            body = reading.function_body(definition, self._graph)
        except OpsmithError as error:
            self.notes.append(f"function {name!r:.200} is kept as text: {error}")
            self._add_details(name, rest)
            lines = ['"""FUNCTION_DETAILS has all of this function."""']
            return _Function([quote(name)], python_name, parameters, "None", lines)

        statements = self._statements(name, body)
        for x in body.arguments:
            parameters.append(f"{statements.tensor(x)}: {self.annotation(x.dtype)}")
        lines, result = statements.lines, "None"
        if body.results:
            lines.append(f"return {', '.join(map(statements.tensor, body.results))}")
            result = ", ".join(self.annotation(x.dtype) for x in body.results)
            result = f"tuple[{result}]" if len(body.results) > 1 else result
        header = [quote(name)]
        for option, args in ("inputs", inputs), ("outputs", outputs):
            if args:
                spelt = spell_dict({key: speller.value(args[key]) for key in args})
                header.append(f"{option}={spelt}")
        header += self._take_options(rest)
        _drop_body(rest)
        self._add_details(name, rest)
        return _Function(header, python_name, parameters, result, lines or ["pass"])

    def _take_options(self, rest: FunctionDef) -> Iterator[str]:
        """Spells what `library_function` has parameters for, and clears it."""
        controls = list(rest.signature.control_output)
        if controls and dict(rest.control_ret) == {name: name for name in controls}:
            yield f"control_outputs={spell_list(map(quote, controls))}"
            rest.signature.ClearField("control_output")
            rest.ClearField("control_ret")
        if rest.signature.is_stateful:
            yield "is_stateful=True"
            rest.signature.is_stateful = False
        # `_input_shapes` is left for the details, since it tells a reader little.
        if names := sorted(set(rest.attr) - {"_input_shapes"}):
            attrs = {name: self.speller.any_attr(rest.attr[name]) for name in names}
            yield f"attrs={spell_dict(attrs)}"
            for name in names:
                del rest.attr[name]

    def annotation(self, dtype: type[DType]) -> str:
        name = self.imports[dtype.__name__ if dtype.number else "Any"]
        return f"{self.imports['Operand']}[{name}]"

    def _statements(self, function: str, body: FunctionOps) -> Statements:
        statements = Statements(body, self.module)
        if shapes := statements.output_shapes:
            self.output_shapes[quote(function)] = {quote(n): shapes[n] for n in shapes}
        return statements

    def _add_details(self, name: str, rest: FunctionDef) -> None:
        texts = (text_format.MessageToString(x, as_one_line=True) for x in _parts(rest))
        if lines := list(map(quote, texts)):
            self.details[quote(name)] = lines


def _drop_body(rest: FunctionDef) -> None:
    """Clears what the Python function and its decorator already express."""
    rest.ClearField("node_def")
    rest.ClearField("ret")
    for args in rest.signature.input_arg, rest.signature.output_arg:
        for arg in args:
            arg.ClearField("type_attr" if arg.type_attr else "type")
        kept = [copy_of(arg) for arg in args if arg != OpDef.ArgDef(name=arg.name)]
        del args[:]
        args.extend(kept)


def _parts(rest: FunctionDef) -> Iterator[FunctionDef]:
    """Splits `rest` into small messages, one for each line, and clears it as it goes."""
    for arg in rest.signature.input_arg:
        yield FunctionDef(signature=OpDef(input_arg=[arg]))
    rest.signature.ClearField("input_arg")
    if rest.signature.ListFields():
        yield FunctionDef(signature=rest.signature)
    for index in sorted(rest.arg_attr):
        yield FunctionDef(arg_attr={index: rest.arg_attr[index]})
    for node in rest.node_def:
        yield FunctionDef(node_def=[node])
    for field in "signature", "arg_attr", "node_def":
        rest.ClearField(field)
    if rest.ListFields():
        yield rest


def _signatures(meta_graph: MetaGraphDef) -> dict[str, dict[str, str]]:
    return {
        quote(name): {
            quote(side): spell_dict(
                {k: quote(tensors[k].name) for k in sorted(tensors)}
            )
            for side, tensors in (("inputs", each.inputs), ("outputs", each.outputs))
        }
        for name, each in sorted(meta_graph.signature_def.items())
    }
