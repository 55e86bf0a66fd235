"""Uses the custom op beside stock ops. In this folder, run:

./build.sh
opsmith generate --registry zero_out.so --out my_ops
python use_zero_out.py
"""

from my_ops import ZeroOut

from opsmith import Graph, Int32, Session
from opsmith.ops import Ops

graph = Graph()
ops = Ops(graph)
x = ops.placeholder(Int32, shape=(None,), name="x")
zeroed = ZeroOut.create(ops, ops.square(x), keep=2)  # ZeroOut[Int32]
y = ops.add_v2(zeroed, x)

with Session(graph) as session:
    print(session.run(y, {x: [1, 2, 3, 4]}))  # [2 6 3 4]
