import json

from repo import AFTER, BEFORE, Repo


def test_the_log_of_a_dump_follows_moves_and_passes_over_damage(repo):
    first = repo.git("rev-parse", "HEAD")
    damaged = repo.commit({"model.dot": BEFORE[:900]})
    changed = repo.commit({"model.dot": AFTER})
    repo.commit({"model.dot": None, "net.dot": AFTER + "\n"})
    repo.stage({"net.dot": BEFORE})
    repo.git("commit", "-qm", "<b>undo</b> @team")
    undone = repo.git("rev-parse", "HEAD")

    def commits(*words, key="commits"):
        return [
            entry["commit"] for entry in json.loads(repo.run("log", "net.dot", *words, "--format", "json").stdout)[key]
        ]

    assert (commits(), commits(key="skipped")) == ([undone, changed, first], [damaged])
    assert commits("-n", "1") == commits(f"{changed}..") == [undone]
    assert "`<b>undo</b> @team`" in repo.run("log", "net.dot", "--format", "markdown").stdout
    assert f"commit {damaged[:10]}" in repo.run("log", "net.dot").stdout
    assert [repo.run("log", *words).returncode for words in (["typo.dot"], ["net.dot", "--all-of"], [])] == [2, 2, 2]


def test_a_shallow_clone_is_not_said_to_have_no_changes(repo, tmp_path):
    repo.commit({"model.dot": AFTER})
    done = Repo(tmp_path / "clone", "--depth=1", repo.path.as_uri()).run("log", "model.dot")
    assert (done.returncode, "shallow" in done.stdout, "No commit changed" in done.stdout) == (2, True, False)
