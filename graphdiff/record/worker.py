"""The process that records one revision. Each has its own, since Python can hold only one version of a module."""

import os
import sys
from typing import Any

import msgspec

from graphdiff.errors import GraphdiffError
from graphdiff.files import read_bytes, write_atomically
from graphdiff.record.job import Answer, Job
from graphdiff.record.provenance import AbsentError, Provenance
from graphdiff.record.redirect import Redirect


def main(job_file: str, answer_file: str) -> None:
    job = msgspec.json.decode(read_bytes(job_file), type=Job)
    try:
        answer = _recorded(job)
    except GraphdiffError as error:
        said = error.cause if error.source == job.target else str(error)
        answer = Answer(fault=said.replace(os.path.join(job.folder, ""), ""), is_absent=_is_absence(error, job))
    write_atomically(answer_file, msgspec.json.encode(answer).decode())
    sys.stderr.flush()
    os._exit(0)  # tearing torch down takes half a second


def _recorded(job: Job) -> Answer:
    from graphdiff.record import reads, require_torch

    require_torch()
    from graphdiff.formats.dot import stable_writer
    from graphdiff.record.torch.examples import classes_of, with_examples
    from graphdiff.record.torch.recipe import capture_from

    if job.folder != job.root:
        Redirect(job.root, job.folder).install()
    provenance = Provenance(job)

    def completed(made: Any) -> Any:
        made = with_examples(made, job.inputs) if job.inputs else made
        if not isinstance(made, tuple | list) and classes_of(made):
            raise GraphdiffError("gives only a model; say what it takes, as in --input 2x3x224x224")
        provenance.see(classes_of(made[0]) if isinstance(made, tuple | list) and made else [])
        return made

    start = os.path.join(job.folder, job.start)
    if not os.path.isdir(start):
        raise AbsentError(f"it has no folder {job.start}")
    sys.path.append(job.folder)  # for a model in a subfolder that imports from the root
    with reads.watching(job.folder) as watch:
        graph = capture_from(job.target, start, job.how, completed)
    is_self_contained = provenance.verify()
    return Answer(stable_writer.render(graph), watch.reads() if is_self_contained else None)


def _is_absence(error: GraphdiffError, job: Job) -> bool:
    """Today's recipe asks for a module that is no library's, and that the revision does not have yet."""
    cause = error.__context__
    is_lacking = isinstance(cause, ModuleNotFoundError) and error.source is not None and job.lent_file is not None
    return isinstance(error, AbsentError) or (
        is_lacking and os.path.abspath(error.source or "") == os.path.join(job.folder, job.lent_file or "")
    )
