"""Variables of both kinds, and the optimisers that update them."""

from opsmith import Float32, Int64
from tests.every_op.building import OP_DEFS
from tests.every_op.programs import Table
from tests.every_op.values import P, X, Y, f32, i64, positive, wave

table = t = Table()


def resource(o, value, dtype=Float32):
    handle = o.VarHandleOp(dtype=dtype, shape=value.shape)
    o.AssignVariableOp(handle, value)
    return handle


def reference(o, value, dtype=Float32):
    return o.Assign(o.VariableV2(shape=value.shape, dtype=dtype), value)


@t
def resource_life(o):
    handle = resource(o, X)
    o.VarIsInitializedOp(handle)
    o.VariableShape(handle)
    o.ResourceGather(handle, [1, 1, 0], dtype=Float32)
    o.ResourceGatherNd(handle, [[1, 2]], dtype=Float32)
    o.DestroyResourceOp(handle)
    o.VarIsInitializedOp(handle)


@t
def reference_life(o):
    variable = o.Variable(shape=[2, 3], dtype=Float32)
    o.IsVariableInitialized(variable)
    o.DebugGradientRefIdentity(o.RefIdentity(o.Assign(variable, X)))
    o.IsVariableInitialized(variable)
    o.RefSelect(1, [variable, reference(o, Y)])


@t
def temporary_variable(o):
    variable = o.TemporaryVariable(shape=[2, 3], dtype=Float32, var_name="scratch")
    o.DestroyTemporaryVariable(o.Assign(variable, X), var_name="scratch")


@t
def resource_counter(o):
    handle = resource(o, i64(3), Int64)
    o.ResourceCountUpTo(handle, limit=9, T=Int64)
    o.ReadVariableOp(handle, Int64)


@t
def reference_counter(o):
    variable = reference(o, i64(3), Int64)
    o.CountUpTo(variable, limit=9)
    o.CountUpTo(variable, limit=9)


def updates(resource_ops, reference_ops, *inputs):
    @t.family(resource_ops)
    def _(o, op):
        handle = resource(o, X)
        op(handle, *inputs)
        o.ReadVariableOp(handle, Float32)

    t.family(reference_ops)(lambda o, op: op(reference(o, X), *inputs))


updates("AssignAddVariableOp AssignSubVariableOp", "AssignAdd AssignSub", Y)
updates("ResourceStridedSliceAssign", "StridedSliceAssign", [1], [2], [1], Y[:1])
for change in ("Add", "Div", "Max", "Min", "Mul", "Sub", "Update"):
    updates(f"ResourceScatter{change}", f"Scatter{change}", [1], P[:1] - 0.5)
for change in ("Add", "Max", "Min", "Sub", "Update"):
    places, values = [[0, 1], [1, 2]], f32([2, -2])
    updates(f"ResourceScatterNd{change}", f"ScatterNd{change}", places, values)

SETTINGS = {
    **{"lr": 0.1, "alpha": 0.2, "rho": 0.9, "momentum": 0.8, "epsilon": 0.01},
    **{"beta": 0.7, "beta1": 0.9, "beta2": 0.99, "beta1_power": 0.81},
    **{"beta2_power": 0.98, "l1": 0.01, "l2": 0.02, "l2_shrinkage": 0.03},
    **{"lr_power": -0.5, "sign_decay": 0.6, "logbase": 1.5, "global_step": 3},
    **{"grad": wave(2, 3, phase=2), "delta": Y, "indices": [1, 0]},
}
# A centred optimiser needs the mean square to exceed the squared mean.
STARTS = {"var": X, "mg": X / 10}


def optimiser(name):
    def program(o):
        inputs, handles = [], []
        for position, arg in enumerate(OP_DEFS[name].input_arg):
            start = STARTS.get(arg.name, positive(2, 3, phase=position) + 0.5)
            if arg.name in SETTINGS:
                inputs.append(SETTINGS[arg.name])
            elif arg.is_ref:
                inputs.append(reference(o, start))
            else:
                handles.append(resource(o, start))
                inputs.append(handles[-1])
        getattr(o, name)(*inputs)
        for handle in handles:
            o.ReadVariableOp(handle, Float32)

    t(program, name)


for rule in (
    *("Adadelta", "Adagrad", "AdagradDA", "AdagradV2", "CenteredRMSProp", "Ftrl"),
    *("FtrlV2", "Momentum", "ProximalAdagrad", "ProximalGradientDescent", "RMSProp"),
):
    for kind in ("Apply", "SparseApply", "ResourceApply", "ResourceSparseApply"):
        optimiser(kind + rule)
for rule in ("AdaMax", "Adam", "AddSign", "GradientDescent", "PowerSign"):
    optimiser(f"Apply{rule}")
    optimiser(f"ResourceApply{rule}")
optimiser("ResourceApplyAdamWithAmsgrad")
optimiser("ResourceApplyKerasMomentum")
optimiser("ResourceSparseApplyKerasMomentum")
t.SdcaFprint(["a", "bc"])
