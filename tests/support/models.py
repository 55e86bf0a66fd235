"""A SavedModel that has every kind of state."""

import shutil

import numpy as np

from opsmith import (
    Float32,
    Function,
    Graph,
    Int64,
    ResourceVariable,
    SavedModel,
    Session,
    String,
    TensorSpec,
    cond,
)
from opsmith.ops import Ops

RICH_INPUTS = {"x": np.float32([1, 2]), "word": np.array([b"green", b"blue"], object)}
RICH_OUTPUTS = {"y": [13, 16], "id": [1, -1], "count": [0, 9], "note": b"hello"}


def as_lists(outputs):
    return {key: np.asarray(x, object).tolist() for key, x in outputs.items()}


def export_rich_model(folder):
    """Its `serving_default` gives RICH_OUTPUTS. The files that it read are gone."""
    words, note = folder / "src" / "words.txt", folder / "src" / "sub" / "words.txt"
    note.parent.mkdir(parents=True)
    words.write_text("red\ngreen\n")
    note.write_text("hello")
    ops = Ops(Graph())
    init = ops.with_init_scope()
    x = ops.placeholder(Float32, shape=[None], name="x")
    word = ops.placeholder(String, shape=[None], name="word")
    w = ResourceVariable.create(ops, 1.0, name="w")
    b = ResourceVariable.create(ops, w * 10, name="b", trainable=False)
    ids = init.hash_table_v2(String, Int64)
    init.initialize_table_from_text_file_v2(ids, str(words), -2, -1)
    counts = init.mutable_hash_table_v2(String, Int64)
    init.lookup_table_insert_v2(counts, ["blue"], np.array([1]))
    path = ops.constant(str(note))
    affine = Function.trace(
        lambda _, x: x * w + b, TensorSpec(Float32, [None]), scope=ops
    )
    outputs = {
        "y": cond(ops, w > 0, lambda inner: affine(inner, x), lambda _: x),
        "id": ops.lookup_table_find_v2(ids, word, np.int64(-1)),
        "count": ops.lookup_table_find_v2(counts, word, np.int64(0)),
        "note": ops.read_file(path),
    }
    with Session(ops.env) as session:
        session.run(w.assign(ops, 3))
        session.run(ops.lookup_table_insert_v2(counts, ["blue"], np.array([9])))
        signatures = {"serving_default": ({"x": x, "word": word}, outputs)}
        SavedModel.export(folder / "draft", session, signatures, assets=[path])
    shutil.rmtree(folder / "src")
    return (folder / "draft").rename(folder / "model")
