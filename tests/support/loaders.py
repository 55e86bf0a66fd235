"""Calls the default signature of a SavedModel, through each loader that there is."""

import cffi
import tensorflow as tf

from opsmith import SavedModel
from opsmith.engine.library import wheel_folder

v1 = tf.compat.v1
NAME = "serving_default"


def by_opsmith(path, inputs):
    return SavedModel.load(path).signatures[NAME](**inputs)


def by_tensorflow_2(path, inputs):
    model = tf.saved_model.load(str(path))
    outputs = model.signatures[NAME](**{k: tf.constant(x) for k, x in inputs.items()})
    return {key: x.numpy() for key, x in outputs.items()}


def by_tensorflow_1(path, inputs):
    with tf.Graph().as_default(), v1.Session() as session:
        signature = v1.saved_model.load(session, ["serve"], str(path)).signature_def[
            NAME
        ]
        feeds = {signature.inputs[key].name: x for key, x in inputs.items()}
        return session.run({key: x.name for key, x in signature.outputs.items()}, feeds)


def by_c_api(path, inputs):
    """TF_LoadSessionFromSavedModel makes the session; only tensors are ours."""
    from opsmith.engine.library import ffi, lib
    from opsmith.engine.status import call
    from opsmith.engine.tensors import new_tensor, take_array

    own = cffi.FFI()
    own.cdef(
        "void* TF_LoadSessionFromSavedModel(void*, void*, char*, char**, int, void*, void*, void*);"
    )
    library = own.dlopen(f"{wheel_folder()}/libtensorflow_cc.so.2")
    graph, options, tag = (
        lib.TF_NewGraph(),
        lib.TF_NewSessionOptions(),
        own.new("char[]", b"serve"),
    )
    session = call(
        library.TF_LoadSessionFromSavedModel,
        options,
        own.NULL,
        bytes(path),
        [tag],
        1,
        graph,
        own.NULL,
    )
    signature = SavedModel.load(path).signatures[NAME]

    def ports(tensors):
        find = lib.TF_GraphOperationByName
        return [(find(graph, x.op.name.encode()), x.index) for x in tensors]

    feeds = [signature.inputs[key] for key in inputs]
    values = [new_tensor(x, signature.inputs[key].dtype) for key, x in inputs.items()]
    results = ffi.new("TF_Tensor*[]", len(signature.outputs))
    call(
        lib.TF_SessionRun,
        session,
        ffi.NULL,
        ports(feeds),
        values,
        len(values),
        ports(signature.outputs.values()),
        results,
        len(results),
        ffi.NULL,
        0,
        ffi.NULL,
    )
    call(lib.TF_DeleteSession, session)
    pairs = zip(signature.outputs.items(), results, strict=True)
    return {key: take_array(result, x.dtype) for (key, x), result in pairs}


LOADERS = [by_opsmith, by_tensorflow_2, by_tensorflow_1, by_c_api]
