"""What the readers of ONNX files and drawings record about a node beyond its settings.

Graphs that earlier releases stored lack all this, so it is compared only where both sides show it.
"""

from msgspec import Struct


class FileDetails(Struct, frozen=True, omit_defaults=True):
    settings: dict[str, str] = {}  # compared with the node's own settings, which they override
    parameters: int | None = None  # how many a weight adds to the model's count, if that is not its size
    is_in_branch: bool = False  # the op runs only if a condition holds
