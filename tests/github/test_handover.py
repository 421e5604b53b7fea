import pytest
from helpers import OLD

from graphdiff.formats import read_data
from graphdiff.gate.dumps import ModelChange
from graphdiff.github import handover
from graphdiff.graph.fingerprint import fingerprint


@pytest.mark.parametrize("fault", ["lost", "linked", "damaged"])
@pytest.mark.parametrize("kind", ["*.dot", "*.json"])
def test_a_faulty_file_is_an_error_and_never_an_unchanged_model(tmp_path, kind, fault):
    graph = read_data(OLD.read_bytes(), "net")
    handover.write(str(tmp_path), ModelChange("net", "net", new=graph))
    assert fingerprint(handover.read(str(tmp_path), "net").new) == fingerprint(graph)
    (path,) = tmp_path.glob(kind)
    moved = path.rename(tmp_path / "elsewhere")
    if fault == "linked":
        path.symlink_to(moved)
    elif fault == "damaged":
        path.write_bytes(moved.read_bytes()[:-5])
    assert handover.read(str(tmp_path), "net").error
