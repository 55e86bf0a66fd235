"""Sources that are read in a child process: the wheel and op libraries."""

import inspect

import pytest

from opsmith.engine import probing
from opsmith.errors import FileError
from opsmith.generator.sources import read_sources
from opsmith.protos.op_defs import without_prose
from tests.support.compiling import compile_library


@pytest.fixture(scope="module")
def wheel():
    return read_sources([], from_tensorflow=True)


def library_that(folder, statements):
    source = f"""
        #include <stdio.h>
        #include <stdlib.h>
        #include <unistd.h>
        extern int absent;
        __attribute__((constructor)) static void on_load(void) {{ {statements} }}
    """
    return compile_library(folder / "lib.so", source)


def test_the_wheel_has_the_facts_of_the_bundled_registry(wheel):
    bundled = read_sources([])
    # A patch release has the same ops.
    assert wheel.release.split(".")[:2] == bundled.release.split(".")[:2]
    assert wheel.graph_def_version == bundled.graph_def_version
    assert [(without_prose(op.op_def), op.group) for op in wheel.ops] == [
        (without_prose(op.op_def), op.group) for op in bundled.ops
    ]


def test_prose_is_that_of_tensorflows_own_wrappers(wheel):
    import tensorflow as tf

    compared = 0
    for op in (each.op_def for each in wheel.ops):
        if wrapper := getattr(tf.raw_ops, op.name, None):
            doc = " ".join(inspect.getdoc(wrapper).split())
            if doc.startswith("TODO"):
                continue
            compared += 1
            assert op.summary, op.name
            for part in [*op.input_arg, *op.attr]:
                assert " ".join(part.description.split()) in doc, op.name
            assert doc.startswith(" ".join(f"{op.summary} {op.description}".split()))
    assert compared > 1000


def test_an_argument_gets_its_own_prose_without_the_type_sentences(wheel):
    from tensorflow.python.ops import gen_math_ops

    (op,) = (each.op_def for each in wheel.ops if each.op_def.name == "Sum")
    doc = " ".join(gen_math_ops._sum.__doc__.split())
    # The wrapper calls this input `axis`.
    indices = " ".join(op.input_arg[1].description.split())
    keep_dims = op.attr[0].description
    assert f"`int64`. {indices} keep_dims:" in doc
    assert f"`False`. {keep_dims} name:" in doc


@pytest.mark.parametrize(
    "statements, cause",
    [
        ('fputs("oh no", stderr); abort();', r"ended the process \(Abort.*\n.*oh no"),
        ("exit(0);", r"ended the process \(exit code 0\)"),
        ('puts("hello");', "it defines no ops"),
        ("absent = 1;", "cannot load it: undefined symbol: absent; was it built for"),
    ],
)
def test_a_bad_library_is_an_error_not_a_crash(tmp_path, statements, cause):
    with pytest.raises(FileError, match=f"(?s)lib.so: .*{cause}"):
        read_sources([library_that(tmp_path, statements)])


def test_a_library_that_is_cut_short(tmp_path):
    path = library_that(tmp_path, "")
    path.write_bytes(path.read_bytes()[:2000])
    with pytest.raises(FileError, match="lib.so: (loading it ended|.*cannot load it)"):
        read_sources([path])


def test_a_library_that_hangs(tmp_path, monkeypatch):
    monkeypatch.setattr(probing, "TIMEOUT_SECONDS", 1)
    with pytest.raises(FileError, match="lib.so: it did not load within"):
        read_sources([library_that(tmp_path, "pause();")])
