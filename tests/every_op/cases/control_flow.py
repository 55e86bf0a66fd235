from opsmith import Float32, Int32
from tests.every_op.cases.variables import reference
from tests.every_op.programs import Body, Table
from tests.every_op.values import X, Y

table = t = Table()
MATRIX = Float32, (2, 3)
NEGATE = Body(lambda o, x: o.Neg(x), MATRIX)
SQUARE = Body(lambda o, x: o.Square(x), MATRIX)
BELOW_THREE = Body(lambda o, i, x: o.Less(i, 3), Int32, MATRIX)
STEP = Body(lambda o, i, x: (o.AddV2(i, 1), o.Sin(x)), Int32, MATRIX)

t.each("If StatelessIf", False, [X], [Float32], NEGATE, SQUARE)
t.each("Case StatelessCase", 1, [X], [Float32], [SQUARE, NEGATE, SQUARE])
t.each("While StatelessWhile", [0, X], BELOW_THREE, STEP)
t.each("PartitionedCall StatefulPartitionedCall", [X], [Float32], SQUARE)
t.For(1, 7, 2, [0], Body(lambda o, i, total: o.AddV2(total, i), Int32, Int32))
t.MapDefun([X], [], [Float32], [[]], Body(lambda o, x: o.Sum(x, 0), (Float32, [3])))
t.ToBool("text")
t.LoopCond(True)


@t
def branch(o):
    untaken, taken = o.Switch(X, True, compare=[1])
    o.Merge([o.Neg(untaken, compare=[]), taken])


@t
def frame(o):
    o.Exit(o.NextIteration(o.Enter(X, "frame", compare=[]), compare=[]))


@t
def branch_of_references(o):
    o.RefMerge(list(o.RefSwitch(reference(o, Y), False, compare=[0])))
