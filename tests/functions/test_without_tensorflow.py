from opsmith import Graph, Session
from tests.support.child import run_python

PROGRAM = """
import numpy as np
from examples.text_pipeline import word_numbers
from opsmith import *
from opsmith.ops import Ops

ops = Ops(Graph())
total = ResourceVariable.create(ops, 0)
add = Function.trace(lambda ops, x: total.assign_add(ops, x), TensorSpec(Int32, ()))

def step(ops, i, rows):
    cond(ops, i > 0, lambda ops: add(ops, i), lambda ops: None)
    return i + 1, ops.concat_v2([rows, rows], 0)

i, rows = while_loop(ops, lambda ops, i, rows: i < 3, step, (0, [7]))
ops.identity(rows, name="rows")
ops.with_control_dependencies([i]).identity(total, name="total")
pairs = ops.batch_dataset_v2(ops.tensor_slice_dataset([np.ones((4, 3))]), 2, True)
doubled = ops.map_dataset(pairs, [], lambda ops, x: x * 2)
ops.identity(ops.iterator_get_next(iterator_of(ops, doubled))[0], name="batch")
for dataset in pairs, doubled, word_numbers(ops, "file", ["a"], 2):
    print(TensorSpec.of(dataset).elements[0].shape)
ops.env.save(PATH)
"""


def test_everything_builds_with_less_known_shapes(tmp_path, pytestconfig):
    path = tmp_path / "graph.pb"
    program = PROGRAM.replace("PATH", repr(str(path)))
    result = run_python(program, tensorflow=False, cwd=pytestconfig.rootpath)
    assert result.stdout.splitlines() == ["(2, 3)", "UNKNOWN_RANK", "(None, None)"]
    with Session(Graph.load(path)) as session:
        rows, total, batch = session.run(["rows", "total", "batch"])
    assert (rows.tolist(), total, batch.tolist()) == ([7] * 8, 3, [[2] * 3] * 2)
