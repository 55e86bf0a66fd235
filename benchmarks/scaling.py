"""Whether the cost of an item stays the same at ten times the size."""

from collections.abc import Callable, Iterator
from dataclasses import replace

from benchmarks.measuring import Result, median_pair, seconds
from benchmarks.mixed_graph import build_ours
from opsmith import Float32, Function, Graph, Operand, TensorSpec, gradients
from opsmith.decompiler.module import decompile
from opsmith.decompiler.packages import Packages
from opsmith.generator.pipeline import unformatted_texts
from opsmith.generator.sources import read_sources
from opsmith.ops import Ops
from opsmith.protos.messages import MetaGraphDef, OpDef

Work = Callable[[], object]


def _ops(size: int) -> Work:
    return lambda: build_ours(size).to_graph_def().SerializeToString()


def _imports(size: int) -> Work:
    graph_def = build_ours(size).to_graph_def()
    return lambda: Graph().import_graph_def(graph_def)


def _decompiled(size: int) -> Work:
    model = MetaGraphDef(graph_def=build_ours(size).to_graph_def())
    packages = Packages()
    assert packages.classes  # Read now: its fixed cost would flatter the larger size.
    return lambda: decompile(model, packages)


def _shapes(size: int) -> Work:
    def work() -> None:
        x: Operand[Float32] = Ops(Graph()).placeholder(Float32, shape=(2,))
        for _ in range(size):
            x = -x
            assert x.shape == (2,)

    return work


def _gradients(size: int) -> Work:
    ops = Ops(Graph())
    x = ops.placeholder(Float32)
    y: Operand[Float32] = x
    for _ in range(size):
        y = ops.tanh(y)
    return lambda: gradients(ops, [y], [x])


def _sub_scopes(size: int) -> Work:
    def work() -> None:
        ops = Ops(Graph())
        for _ in range(size):
            ops.with_sub_scope("layer").no_op()

    return work


def _functions(size: int) -> Work:
    def adder(number: int) -> Callable[[Ops, Operand[Float32]], Operand[Float32]]:
        return lambda _, x: x + number

    def work() -> object:
        graph = Graph()
        ops = Ops(graph)
        x = ops.placeholder(Float32)
        for number in range(size):
            Function.trace(adder(number), TensorSpec(Float32, None))(ops, x)
        return graph.to_graph_def()

    return work


def _op_defs(size: int) -> Work:
    catalog = read_sources([])
    public = [op for op in catalog.ops if not op.op_def.name.startswith("_")][:1600]
    copies = []
    for number in range(size // len(public)):
        for source in public:
            op_def = OpDef()
            op_def.CopyFrom(source.op_def)
            op_def.name += f"Copy{number}"
            copies.append(replace(source, op_def=op_def))
    return lambda: unformatted_texts(replace(catalog, ops=tuple(copies)))


def scale() -> Iterator[Result]:
    for what, prepare, size in [
        ("ops built and serialised", _ops, 100_000),
        ("ops built and serialised", _ops, 1_000_000),
        ("ops imported", _imports, 100_000),
        ("ops decompiled", _decompiled, 50_000),
        ("ops, asking each for its shape", _shapes, 100_000),
        ("ops in a chain, differentiated", _gradients, 100_000),
        ("sub-scopes", _sub_scopes, 10_000),
        ("functions", _functions, 10_000),
        ("OpDefs rendered", _op_defs, 16_000),
    ]:
        # Turn about, so that a slow spell of the machine falls on both sizes.
        samples = [
            [seconds(prepare(count)) / count * 1e6 for count in (size, size // 10)]
            for _ in range(3)
        ]
        large, small = median_pair(samples)
        work = f"{size:,} {what}, against a tenth as many"
        yield Result(work, large, small, "µs each", 1 / 1.5)
