"""A program that was written against a release keeps working. Never edit the pins."""

import json
import pickle
from pathlib import Path

import pytest

import opsmith
from opsmith.core import bindings
from tests.released.surface import surface

FOLDER = Path(__file__).parent
PINS = {path.stem: json.loads(path.read_text()) for path in FOLDER.glob("*.json")}

ARRAY_FUNCTIONS = """
    all any arange argmax argmin argsort asarray astype broadcast_arrays broadcast_to
    concat count_nonzero cumulative_prod cumulative_sum diff empty empty_like
    expand_dims eye flip full full_like linspace log_softmax matmul matrix_transpose max
    mean meshgrid min moveaxis nonzero ones ones_like permute_dims prod repeat reshape
    roll searchsorted softmax sort squeeze stack std sum take take_along_axis tensordot
    tile tril triu unstack var vecdot where zeros zeros_like
    linalg linalg.cholesky linalg.cross linalg.det linalg.diagonal linalg.eigh
    linalg.eigvalsh linalg.inv linalg.matmul linalg.matrix_norm linalg.matrix_power
    linalg.matrix_rank linalg.matrix_transpose linalg.outer linalg.pinv linalg.qr
    linalg.slogdet linalg.solve linalg.svd linalg.svdvals linalg.tensordot linalg.trace
    linalg.vecdot linalg.vector_norm
"""
PYTHON_PROTOCOLS = "complex contains float format index int len"
ADDED = {
    *(f"opsmith.arrays.{name}" for name in ARRAY_FUNCTIONS.split()),
    *(f"opsmith.Operand.__{name}__" for name in PYTHON_PROTOCOLS.split()),
    "opsmith.Output.__iter__",
    "opsmith.Output.__len__",
    "$ opsmith convert",
    "$ opsmith run",
    "opsmith.Eager.restore",
    "opsmith.Eager.save",
    "opsmith.Op",
    "opsmith.Op.OP_NAME",
    "opsmith.Op.op",
    "opsmith.ResourceVariable.declare",
    "opsmith.Session.assign",
    "opsmith.flatten",
    "opsmith.interop.ConvertedFunction",
    "opsmith.interop.ConvertedFunction is a opsmith.Function",
    "opsmith.interop.ConvertedFunction is a opsmith.FunctionRef",
    "opsmith.interop.ConvertedFunction.variables",
    "opsmith.interop.from_tensorflow",
    "opsmith.interop.to_tensorflow",
    "opsmith.rebuild.load_weights",
    "opsmith.saved_model.Signature.apply",
    "opsmith.training.AdamW",
    "opsmith.training.AdamW is a opsmith.training.Adam",
    "opsmith.training.AdamW is a opsmith.training.Optimizer",
    "opsmith.training.AdamW.__init__",
    "opsmith.training.Optimizer.state",
    "opsmith.training.clip_by_global_norm",
    "opsmith.transforms.clear_devices",
    "opsmith.transforms.consumers",
    "opsmith.transforms.fold_batch_norms",
    "opsmith.transforms.fold_constants",
    "opsmith.transforms.freeze",
    "opsmith.transforms.inline",
    "opsmith.transforms.prune",
    "opsmith.transforms.retarget",
    "opsmith.transforms.rewrite",
    "opsmith.transforms.set_shapes",
    "opsmith.typed",
    "opsmith.unflatten",
}
"""The public paths that no release has yet. Listing one here makes it deliberate."""


@pytest.fixture(scope="module")
def today():
    return surface()


def accepts_all_calls(old, new):
    """Whether every call that fits the parameters `old` means the same for `new`."""
    if old is None or new is None:
        return old is None

    def by_position(parameters):
        return [each for each in parameters if each[0] not in ":*"]

    def name_and_default(parameter):
        name, _, default = parameter.lstrip("/:").partition("=")
        return name, default

    def keeps(was, now):
        (name, default), (new_name, new_default) = map(name_and_default, (was, now))
        keeps_name = was[0] == "/" or (new_name == name and now[0] != "/")
        return keeps_name and default in ("", new_default)

    kept = by_position(new)[: len(by_position(old))]
    if len(kept) < len(by_position(old)) or not all(map(keeps, by_position(old), kept)):
        return False
    rest = [each for each in new if each not in kept]
    for was in old:
        if was[0] in ":*":
            now = next((x for x in rest if x[0] != "/" and keeps(was, x)), None)
            if now is None:
                return False
            rest.remove(now)
    return all("=" in each or each[0] == "*" for each in rest)


@pytest.mark.parametrize("release", sorted(PINS))
def test_all_that_was_released_is_still_there(release, today):
    broken = {
        path: (parameters, today.get(path, "gone"))
        for path, parameters in PINS[release].items()
        if path not in today or not accepts_all_calls(parameters, today[path])
    }
    assert not broken


def test_nothing_becomes_public_by_accident(today):
    released = {path for pin in PINS.values() for path in pin}
    # A newer registry brings ops of its own, which nobody chooses one by one.
    new = {path for path in today.keys() - released if "opsmith.ops." not in path}
    assert new == ADDED


def test_generated_packages_find_all_that_they_import():
    names = (FOLDER / "bindings_format_1.txt").read_text().split()
    assert len(names) > 50
    assert [name for name in names if not hasattr(bindings, name)] == []


def test_values_that_a_release_pickled():
    assert pickle.loads((FOLDER / "65940ac_values.pickle").read_bytes()) == [
        opsmith.Int32,
        opsmith.Shape((None, 2)),
        opsmith.UNKNOWN_RANK,
        opsmith.DeviceSpec(job="ps"),
        opsmith.AttrPlaceholder("T"),
        opsmith.TensorSpec(opsmith.Float32, (3,)),
    ]


@pytest.mark.parametrize(
    "new, fits",
    [
        (["/a", "b=1", ":c=2"], True),
        (["/renamed", "b=1", "c=2", "d=0", ":e=0", "**more"], True),
        (["/a", "b=1"], False),
        (["/a", "b", ":c=2"], False),
        (["/a", "b=5", ":c=2"], False),
        (["/a", "renamed=1", ":c=2"], False),
        (["/a", ":b=1", ":c=2"], False),
        (["/a", "/b=1", ":c=2"], False),
        (["/a", "d=0", "b=1", ":c=2"], False),
        (["/a", "b=1", ":c=2", ":required"], False),
        (None, False),
    ],
)
def test_which_changes_break_a_caller(new, fits):
    assert accepts_all_calls(["/a", "b=1", ":c=2"], new) is fits
