"""Says what a file is when it holds no TensorFlow graph."""

import re

from graphwright.graph.blob import Blob

TABLE_MAGIC = bytes.fromhex("57fb808b247547db")
_SIGNATURES = {
    rb"(\xef\xbb\xbf)?version https://git-lfs": "a Git LFS pointer; run `git lfs pull`",
    rb"....TFL3": "a TFLite model",
    rb"\x89HDF\r\n": "an HDF5 file, such as a Keras .h5 model",
    rb"PK\x03\x04.{26}(metadata\.json|config\.json|model\.weights\.h5)": "a Keras archive",
    rb"PK(\x03\x04|\x05\x06)": "a zip archive",
    rb"\x1f\x8b\x08": "a gzip archive",
    rb"BZh\d": "a bzip2 archive",
    rb"\xfd7zXZ": "an xz archive",
    rb"\x28\xb5\x2f\xfd": "a zstd archive",
    rb"7z\xbc\xaf": "a 7z archive",
    rb".{257}ustar(\x00|  \x00)": "a tar archive",
    rb"\x93NUMPY": "a numpy array",
    rb"\xff\xfe|\xfe\xff": "UTF-16 text; save it as UTF-8",
    rb"\s*<(!(?i:doctype)|(?i:html)|\?xml)": "an HTML or XML page",
    rb"\s*model_checkpoint_path:": "a checkpoint's state file; give its .meta file",
    rb"\x08[\x01-\x1f](\x12[\x00-\x40][ -~]*)?[\x1a\x22\x28\x32\x3a\x42]": "an ONNX model",
}


def foreign_kind(content: Blob, name: str) -> str | None:
    """Such as "a TFLite model"."""
    if re.search(r"\.data-\d{5}-of-\d{5}$", name):  # A shard is bare values, with no signature.
        return "a checkpoint shard; give the .meta file or the SavedModel that it belongs to"
    head = content.read(0, 512)
    for signature, kind in _SIGNATURES.items():
        if re.match(signature, head, re.DOTALL):
            return kind
    if content.read(max(content.size - len(TABLE_MAGIC), 0)) == TABLE_MAGIC:
        return "part of a checkpoint; give the .meta file or the SavedModel that it belongs to"
    return None
