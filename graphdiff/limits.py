"""Bounds on input, far above real use. docs/formats.md lists them."""

MAX_BYTES = 512 << 20  # also after gunzip; a million torchviz nodes take about 75 MiB
MAX_ONNX_BYTES = (2 << 30) - 1  # protobuf's own
MAX_HEADER_BYTES = 16 << 20  # of a .safetensors file; a tensor takes about 110 bytes, and parsing 17 times the size
MAX_WEIGHT_VALUES = 4_096  # of a larger float or 8-bit tensor in an ONNX file, only the type and shape are kept
MAX_TABLE_VALUES = 4_000_000  # likewise, for any other tensor
MAX_NESTING = 1_000
MAX_EXPANSION = 2_000_000  # edges that `{a b} -> {c d}` forms may stand for, in one file
MAX_MEMBERSHIPS = 20_000_000  # nodes times the subgraphs around them
