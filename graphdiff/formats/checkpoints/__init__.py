"""Checkpoints: their kinds, shards, keys and values. Only a file from `torch.save` needs torch."""

from graphdiff.files import LFS_POINTER
from graphdiff.formats.checkpoints.kinds import PICKLE_START, PICKLE_SUFFIXES, SAFETENSORS_SUFFIX, ZIP_START
from graphdiff.formats.model_file import ModelFile
from graphdiff.graph.model import Graph

REQUIREMENTS = ("safetensors>=0.8", "numpy", "ml_dtypes>=0.5")  # as in the extra
_LEGACY_START = b"\x80\x02\x8a\x0al\xfc\x9cF"  # the number that torch.save pickled first before torch 1.6


class CheckpointReader:
    def accepts(self, head: bytes, name: str) -> bool:
        if head[4:9] == b"\0\0\0\0{" or head.startswith(_LEGACY_START):
            return True
        if head.startswith(ZIP_START) and b"/data.pkl" in head[:512]:
            return True
        if name.lower().endswith(PICKLE_SUFFIXES):  # other formats go by these names too
            return not head or head.startswith((ZIP_START, PICKLE_START, LFS_POINTER))
        return name.lower().endswith(SAFETENSORS_SUFFIX) or has_index_name(name)

    def read(self, file: ModelFile) -> Graph:
        from graphdiff.formats.checkpoints.reading import read_checkpoint

        return read_checkpoint(file)


def has_index_name(name: str) -> bool:
    return name.lower().endswith(".index.json")
