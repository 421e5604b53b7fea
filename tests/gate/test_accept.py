import html
import json
import shlex
import shutil

import pytest
from decoder import by_hand, decoder, fused
from helpers import FIXTURES, NEW, OLD, linear, run, written
from repo import AFTER, BEFORE

import graphdiff


def with_width(width, name="head"):
    return written(linear(name, linear("body"), width=width))


@pytest.mark.parametrize("options", [[], ["--staged"], ["--base", "main", "--fail-on", "info", "model.dot"]])
def test_the_printed_command_makes_the_check_pass(repo, options):
    repo.stage({"model.dot": AFTER})
    command = repo.run("check", *options).stdout.rpartition("If this is intended: graphdiff ")[2]
    assert repo.run(*shlex.split(command)).returncode == 0
    code, dumps = repo.check(*options)
    assert code == 0
    assert {"checkpoint-break", "skip-removed"} <= {violation["rule"] for violation in dumps["model.dot"]["accepted"]}
    assert repo.run(*shlex.split(command)).stdout == "Nothing to accept.\n"


def test_a_reason_is_shown_once_and_stays_text(repo):
    reason = '<b>"ten"</b> | @team `x`\n\x1b[2J::error::'
    repo.write({"model.dot": AFTER})
    assert "--reason" in repo.run("check").stdout
    repo.run("accept", "--reason", reason)
    assert repo.acceptances()[0].read_text().startswith("format = 2\n")
    text, comment, page, data = (repo.run("check", "--format", f).stdout for f in ("text", "markdown", "html", "json"))
    assert text.count('<b>"ten"</b> | @team `x`\\n\\x1b[2J::error::\n') == 1
    assert '| reason |  | `` <b>"ten"</b> \\| @team `x`\\n\\x1b[2J::error:: `` |' in comment
    assert '<b>"ten"</b>' in html.unescape(page) and '<b>"ten"' not in page and "\x1b" not in page
    assert {violation["reason"] for violation in json.loads(data)["dumps"][0]["accepted"]} == {reason}
    assert "was not stored" in repo.run("accept", "--reason", "other words").stderr


def test_a_reason_belongs_to_its_own_acceptance(repo):
    repo.commit(dict.fromkeys("ab", with_width(8)))
    repo.write(dict.fromkeys("ab", with_width(9)))
    repo.run("accept", "a", "--reason", "wider")
    repo.run("accept", "b", "--reason", " ")
    assert [{v["reason"] for v in dump["accepted"]} for dump in repo.check()[1].values()] == [{"wider"}, {None}]
    assert [path.read_text()[:10] for path in repo.acceptances()] == ["format = 2", "format = 2"]


def test_only_a_staged_acceptance_counts_for_the_index(repo):
    repo.stage({"model.dot": AFTER})
    repo.run("accept")
    assert (repo.check()[0], repo.check("--staged")[0]) == (0, 1)


def test_another_value_or_dump_is_not_excused_and_the_stale_file_goes(repo):
    repo.commit({"a": with_width(8), "b": with_width(8)})
    repo.write({"a": with_width(9)})
    repo.run("accept")
    repo.write({"b": with_width(9)})
    assert [bool(dump["accepted"]) for dump in repo.check()[1].values()] == [True, False]
    repo.write({"a": with_width(10), "b": with_width(8)})
    assert repo.check()[0] == 1
    repo.run("accept")
    assert ['"(10, 8)"' in path.read_text() for path in repo.acceptances()] == [True]


def test_it_holds_over_a_branch_and_excuses_nothing_after_the_merge(repo):
    repo.commit({"a": with_width(8)})
    repo.git("switch", "-qc", "topic")
    for files in ({"model.dot": AFTER}, {"a": with_width(9)}, {"a": with_width(10)}):
        repo.stage(files)
        repo.run("accept", "--staged")
        repo.commit()
    assert repo.check("--base", "main")[0] == 0
    repo.git("switch", "-q", "main")
    repo.git("merge", "-q", "topic")
    repo.commit({"model.dot": BEFORE})
    repo.write({"model.dot": AFTER})
    assert repo.check()[0] == 1
    shutil.copy(repo.acceptances()[-1], repo.acceptances()[-1].with_name("copy.toml"))
    assert repo.check()[0] == 1
    repo.run("accept")
    assert (repo.check()[0], len(repo.acceptances())) == (0, 5)


@pytest.mark.parametrize("name", ["head", "a.very.long.path." * 4 + "head"])
def test_branches_that_accept_alike_merge(repo, name):
    repo.commit(dict.fromkeys("abc", with_width(8, name)))
    for branch, dump in (("main", "a"), ("one", "b"), ("two", "c")):
        repo.git("checkout", "-qB", branch, "main")
        repo.write({dump: with_width(9, name)})
        repo.run("accept")
        repo.commit()
    repo.git("switch", "-q", "main")
    repo.git("merge", "-q", "one")
    repo.git("merge", "-q", "two", "-m", "merge")
    assert [path.name[0] for path in repo.acceptances()] == ["a", "b", "c"]


def test_with_two_files_it_is_tied_to_the_old_graph(tmp_path):
    (tmp_path / "other").write_text(BEFORE.replace("(100)", "(99)"))
    assert run("accept", "--old", OLD, "--new", NEW, cwd=tmp_path).returncode == 0
    assert run("check", "--old", OLD, "--new", NEW, cwd=tmp_path).returncode == 0
    assert run("check", "--old", "other", "--new", NEW, cwd=tmp_path).returncode == 1


def test_format_1_still_opens_and_a_newer_one_is_refused(repo):
    stored = (FIXTURES / "formats" / "accepted-1.toml").read_text()
    repo.write({"model.dot": AFTER, ".graphdiff/accepted/a.toml": stored})
    assert repo.check("--fail-on", "warning")[0] == 0
    for text, cause in [(stored.replace("format = 1", "format = 3"), "upgrade graphdiff"), ("a = 1", "accept again")]:
        repo.write({".graphdiff/accepted/a.toml": text})
        done = repo.run("check")
        assert (done.returncode, cause in done.stderr) == (2, True)


def test_behaviour_can_be_accepted(repo):
    def store(attend):
        graphdiff.save(decoder(attend), repo.path / "gpt.dot")

    store(by_hand)
    repo.commit()
    store(fused(is_causal=True, scale=1.0))
    assert "Failed: 1 error; results differ" in repo.run("check").stdout
    store(fused())
    assert [repo.check()[0], repo.run("accept").returncode, repo.check("--fail-on", "warning")[0]] == [1, 0, 0]
    store(fused(scale=1.0))
    assert repo.check("--fail-on", "warning")[0] == 1
