import numpy as np
import pytest

from opsmith import Session, arrays


@pytest.mark.parametrize("dtype", [np.float32, np.complex64, np.int8])
@pytest.mark.parametrize("left", [0, 2])
@pytest.mark.parametrize("right", [0, 1])
def test_tensordot_moves_no_data_to_sum_an_outer_axis(graph, ops, dtype, left, right):
    a, b = np.arange(18).reshape(3, 2, 3), np.arange(9).reshape(3, 3)
    a, b = (
        (x * (1 + 2j if dtype is np.complex64 else 1)).astype(dtype) for x in (a, b)
    )
    axes = [left], [right]
    product = arrays.tensordot(ops.constant(a), ops.constant(b), axes=axes)
    assert "Transpose" not in {node.op for node in graph.to_graph_def().node}
    with Session(graph) as session:
        np.testing.assert_array_equal(session.run(product), np.tensordot(a, b, axes))
