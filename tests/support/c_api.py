"""Calls a SavedModel through TensorFlow's C API, whose loader is the one that TF Serving uses.

It is a program, so that nothing of Python's TensorFlow is in the process:
`python c_api.py LIBRARY FOLDER FED FETCHED SHAPE < float32 input > float32 output`.
"""

import ctypes
import json
import sys
from ctypes import POINTER, byref, c_char_p, c_int, c_int64, c_size_t, c_void_p

FLOAT = 1


class Output(ctypes.Structure):
    _fields_ = (("operation", c_void_p), ("index", c_int))


def main(library, folder, fed, fetched, shape):
    tf = ctypes.CDLL(library)

    def pointer(name, *arguments):
        function = getattr(tf, name)
        function.restype = c_void_p
        return c_void_p(function(*arguments))

    def require_success():
        if tf.TF_GetCode(status):
            sys.exit(ctypes.string_at(pointer("TF_Message", status)).decode())

    def output(tensor):
        node, _, index = tensor.partition(":")
        return byref(Output(pointer("TF_GraphOperationByName", graph, node.encode()), int(index)))

    status, graph, options = map(pointer, ("TF_NewStatus", "TF_NewGraph", "TF_NewSessionOptions"))
    where = (folder.encode(), byref(c_char_p(b"serve")), 1)
    session = pointer("TF_LoadSessionFromSavedModel", options, None, *where, graph, None, status)
    require_success()
    values, dims = sys.stdin.buffer.read(), json.loads(shape)
    sizes = ctypes.cast((c_int64 * len(dims))(*dims), POINTER(c_int64))
    given = pointer("TF_AllocateTensor", FLOAT, sizes, len(dims), c_size_t(len(values)))
    ctypes.memmove(pointer("TF_TensorData", given), values, len(values))
    found = c_void_p()
    ends = (output(fed), byref(given), 1, output(fetched), byref(found), 1)
    tf.TF_SessionRun(session, None, *ends, None, 0, None, status)
    require_success()
    size = pointer("TF_TensorByteSize", found).value
    sys.stdout.buffer.write(ctypes.string_at(pointer("TF_TensorData", found), size))


if __name__ == "__main__":
    main(*sys.argv[1:])
