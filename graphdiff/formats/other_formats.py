"""Refuse the model formats that graphdiff does not read, before a byte is read or fetched."""

import os

from graphdiff.errors import GraphdiffError

_MADE_FROM = "compare the PyTorch models or ONNX files that it was made from"
_KERAS = "a Keras or HDF5 file", "export the model as ONNX, or draw it with keras.utils.model_to_dot"
_BY_SUFFIX = {
    ".gguf": ("a GGUF file", "compare the .safetensors checkpoints that it was converted from"),
    ".tflite": ("a TensorFlow Lite file", "convert it to ONNX with tf2onnx"),
    ".pt2": ("a torch.export archive", "snapshot the module that it was exported from, or export that as ONNX"),
    ".h5": _KERAS,
    ".hdf5": _KERAS,
    ".keras": _KERAS,
    ".pte": ("an ExecuTorch program", _MADE_FROM),
    ".mlmodel": ("a Core ML model", _MADE_FROM),
    ".mlpackage": ("a Core ML model", _MADE_FROM),
    ".engine": ("a TensorRT engine", _MADE_FROM),
    ".ort": ("in ONNX Runtime's own format", "compare the .onnx files that it was converted from"),
    ".npz": ("a NumPy archive", "save the arrays as .safetensors"),
    ".msgpack": ("a Flax checkpoint", "save the arrays as .safetensors"),
}
_SIGNATURES = ((0, b"GGUF", ".gguf"), (4, b"TFL3", ".tflite"), (0, b"\x89HDF", ".h5"))


def refuse_other_format(name: str, head: bytes = b"") -> None:
    """Raise GraphdiffError if a file's name, or else its first bytes, show such a format."""
    suffixes = [os.path.splitext(name.lower().rstrip("/"))[1]]
    suffixes += [suffix for start, signature, suffix in _SIGNATURES if head.startswith(signature, start)]
    for what, advice in filter(None, map(_BY_SUFFIX.get, suffixes)):
        raise GraphdiffError(f"is {what}, which graphdiff does not read; {advice}", name)
