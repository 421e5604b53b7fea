"""A file with weights in a git tree. It goes to disk without passing through memory."""

import os
import posixpath

from graphdiff.errors import GraphdiffError
from graphdiff.files import LFS_POINTER
from graphdiff.formats.checkpoints.kinds import SAFETENSORS_SUFFIX
from graphdiff.formats.model_file import ModelFile
from graphdiff.git import lfs
from graphdiff.git.trees import Tree

_LONGEST_POINTER = 1024  # bytes, by the format's specification


class FileInTree(ModelFile):
    def __init__(self, tree: Tree, name: str, source: str) -> None:
        super().__init__(source)
        self._tree, self._name = tree, name
        self._start = tree.read(name, _LONGEST_POINTER) or b""

    def _put_on_disk(self) -> str:
        repository, blob = self._tree.repository, self._tree.blobs[self._name]
        is_pointer = self._start.startswith(LFS_POINTER)
        if is_pointer and (stored := lfs.local_object(repository, self._start)):
            return os.path.abspath(stored)
        if not is_pointer and not blob:  # git does not hold this version yet
            return os.path.abspath(os.path.join(repository.root, self._name))
        path = self.temporary_path("model" + SAFETENSORS_SUFFIX * self._name.endswith(SAFETENSORS_SUFFIX))
        if is_pointer:
            lfs.fetch(repository, self._start, self._tree.prefix + self._name, path)
        elif (result := repository.attempt("cat-file", "blob", blob, into=path)).output is None:
            raise GraphdiffError(f"cannot be read from git: {result.complaint}", self.source)
        return path

    def beside(self, name: str) -> ModelFile | None:
        path = posixpath.normpath(posixpath.join(posixpath.dirname(self._name), name))
        found = path if path in self._tree.blobs else self._tree.link_target(path)
        return FileInTree(self._tree, found, self._tree.prefix + path) if found else None
