"""A model as its code is now, inside a repository or outside any."""

import contextlib
import os
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from graphdiff.git import trees
from graphdiff.git.repository import Repository
from graphdiff.git.trees import Tree
from graphdiff.graph.model import Graph
from graphdiff.project import repository_around
from graphdiff.record import models
from graphdiff.record.job import Task
from graphdiff.record.models import Model
from graphdiff.record.recorder import Recorder, UnbuiltError


class CurrentModel(NamedTuple):
    graph: Graph
    model: Model
    tree: Tree | None
    recorder: Recorder

    def prepare(self, task: Task) -> None:
        self.recorder.prepare(self.model, self.tree, None, task)


@contextlib.contextmanager
def current_model(name: str, inputs: Sequence[str]) -> Iterator[CurrentModel]:
    with contextlib.ExitStack() as exits:
        is_in_git = repository_around(os.curdir)
        repository = exits.enter_context(contextlib.closing(Repository.around())) if is_in_git else None
        tree = trees.of_working_tree(repository) if repository else None
        recorder = exits.enter_context(Recorder(repository))
        model = models.named(name, inputs, tree, recorder.lister(tree))
        (found,) = recorder.record_on_disk([model], tree)
        if isinstance(found, UnbuiltError):
            raise found
        yield CurrentModel(found.graph, model, tree, recorder)
