"""`graphdiff check` finds the right dumps, and the right old versions of them, in real repositories."""

import gzip
import json
import os
import random

import jsonschema
import pytest
from helpers import FIXTURES, HEADER, ROOT, assert_golden, need, run
from repo import AFTER, BEFORE, Repo

REDUMPED = BEFORE.replace("\t1", "\t91").replace("-> 1", "-> 91")
TRANSFORMER = (FIXTURES / "transformer-old.dot").read_text()
BLANK = HEADER + '\t1 [label="\n (1, 10)" fillcolor=darkolivegreen1]\n}\n'


def statuses(result):
    return result[0], {path: dump["status"] for path, dump in result[1].items()}


def test_nothing_changed(repo):
    repo.write({"notes.txt": "text", "weights.bin": random.randbytes(3 << 20)})
    assert repo.run("check").stdout == "Passed: no model changed\n"
    repo.stage({"model.dot": REDUMPED})
    done = repo.run("check", "--staged", "--quiet")
    assert (done.returncode, done.stdout, done.stderr) == (0, "", "")


@pytest.mark.parametrize(("name", "file"), [("text", "check.txt"), ("markdown", "check.md")])
def test_golden(repo, name, file):
    repo.write({"model.dot": AFTER})
    done = repo.run("check", "--format", name)
    assert done.returncode == 1
    assert_golden(file, done.stdout)


def test_working_tree_index_and_merge_base(repo):
    repo.git("switch", "-qc", "topic")
    repo.write({"model.dot": AFTER})
    assert (repo.check()[0], repo.check("--staged")) == (1, (0, {}))
    repo.stage()
    repo.write({"model.dot": BEFORE})
    assert (repo.check(), repo.check("--staged")[0]) == ((0, {}), 1)
    repo.commit({"model.dot": AFTER})
    repo.git("switch", "-q", "main")
    repo.commit({"later.dot": TRANSFORMER})
    repo.git("switch", "-q", "topic")
    assert statuses(repo.check("--base", "main")) == (1, {"model.dot": "modified"})


def test_odd_names_and_encodings_from_a_subfolder(repo):
    names = ["no extension", "-dash", "ü/模型.gv", 'quo"te\nline', "a:b*", os.fsdecode(b"latin\xe9")]
    forms = {"packed": lambda text: gzip.compress(text.encode()), "wide": lambda text: text.encode("utf-16")}
    forms |= dict.fromkeys(names, str.encode)
    repo.commit({name: form(BEFORE) for name, form in forms.items()})
    repo.stage({name: form(AFTER) for name, form in forms.items()})
    for mode in ([], ["--staged"]):
        assert statuses(repo.check(*mode, folder="ü")) == (1, dict.fromkeys(forms, "modified"))
    assert list(repo.check(".", folder="ü")[1]) == ["ü/模型.gv"]
    assert repo.run("accept", "--staged", folder="ü").returncode == repo.check("--staged")[0] == 0


def test_diagrams_and_quoted_dumps_are_left_alone_unless_named(repo):
    def files(dump, node):
        quoted = {"README.md": f"```\n{dump}```", "model.py": f'DUMP = """{dump}"""'}
        return {**quoted, "flow.dot": f"digraph {{ a -> {node} }}", "broken.dot": f"digraph {{ {node} -> "}

    repo.commit(files(BEFORE, "b"))
    repo.write(files(AFTER, "c"))
    os.symlink("README.md", repo.path / "link.dot")
    assert repo.check() == (0, {})
    assert statuses(repo.check("README.md", "flow.dot")) == (1, {"README.md": "modified", "flow.dot": "modified"})
    repo.write({"graphdiff.toml": 'include = ["*.md"]'})
    assert list(repo.check()[1]) == ["README.md"]
    assert "no such file" in repo.run("check", "typo.dot").stderr


def test_added_deleted_and_renamed(repo):
    repo.write({"model.dot": None, "other": TRANSFORMER})
    assert statuses(repo.check()) == (0, {"model.dot": "deleted", "other": "added"})
    repo.write({"graphdiff.toml": 'rules.graph-changed = "error"'})
    assert repo.check()[0] == 1
    repo.write({"graphdiff.toml": None, "nets/resnet": AFTER})
    assert statuses(result := repo.check()) == (1, {"nets/resnet": "renamed", "other": "added"})
    assert result[1]["nets/resnet"]["old_path"] == "model.dot"


def test_the_first_commit(tmp_path):
    repo = Repo(tmp_path)
    repo.stage({"model": BEFORE})
    assert statuses(repo.check("--staged")) == statuses(repo.check()) == (0, {"model": "added"})
    repo.stage({"graphdiff.toml": "max-parameters = 1000"})
    assert repo.check("--staged")[0] == 1


@pytest.mark.parametrize(
    "damaged", [BEFORE[:900], "", f"<<<<<<< HEAD\n{BEFORE}", BLANK, "digraph { a -> b }"], ids=range(5)
)
def test_an_unreadable_dump_fails_and_hides_no_other(repo, damaged):
    repo.commit({"a": BEFORE})
    repo.write({"a": damaged, "model.dot": AFTER})
    assert statuses(repo.check()) == (2, {"a": "unreadable", "model.dot": "modified"})
    schema = json.loads((ROOT / "graphdiff" / "schema.json").read_text())
    jsonschema.validate(json.loads(repo.run("check", "--format", "json").stdout), schema)
    assert (repo.run("accept").returncode, [path.name[:6] for path in repo.acceptances()]) == (2, ["model-"])


def test_a_new_dump_that_is_cut_short_fails_and_mending_it_needs_an_acceptance(repo):
    repo.write({"new": BEFORE[:700]})
    assert statuses(repo.check()) == (2, {"new": "unreadable"})
    repo.commit()
    repo.write({"new": BEFORE})
    done = repo.run("check")
    assert (done.returncode, "old version is unusable" in done.stdout, "new model" in done.stdout) == (1, True, False)
    assert (repo.run("accept").returncode, statuses(repo.check())) == (0, (0, {"new": "modified"}))


def test_a_merge_is_not_blamed_for_what_it_takes_over(repo):
    repo.git("branch", "topic")
    repo.commit({"model.dot": AFTER})
    repo.git("switch", "-q", "topic")
    repo.commit({"notes": "text"})
    repo.git("merge", "--no-commit", "main")
    assert repo.check("--staged") == (0, {})


def test_a_shallow_clone_says_what_to_fetch(repo, tmp_path):
    repo.git("switch", "-qc", "topic")
    repo.commit({"model.dot": AFTER})
    repo.commit()
    clone = Repo(tmp_path / "clone", "--depth=1", "--no-single-branch", repo.path.as_uri())
    done = clone.run("check", "--base", "origin/main")
    assert (done.returncode, "git fetch --unshallow" in done.stderr) == (2, True)
    clone.git("fetch", "-q", "--unshallow")
    assert clone.check("--base", "origin/main")[0] == 1


def test_git_lfs(repo, tmp_path):
    need("git-lfs")
    repo.git("lfs", "install", "--local")
    repo.commit({".gitattributes": "big filter=lfs -text\n*.pt filter=lfs -text\n", "big": BEFORE, "w.pt": b"\0a"})
    repo.stage({"big": AFTER, "w.pt": b"\0b"})
    assert statuses(repo.check("--staged")) == statuses(repo.check()) == (1, {"big": "modified"})
    assert repo.run("diff", "HEAD:big", "big").returncode == 1
    repo.commit()
    clone = Repo(tmp_path / "clone", repo.path.as_uri())
    clone.git("remote", "remove", "origin")
    code, dumps = clone.check("--base", "HEAD~")
    assert (code, list(dumps), "LFS pointer" in dumps["big"]["error"]) == (2, ["big"], True)


def test_rev_path_is_a_source(repo):
    repo.commit({"model.dot": AFTER, "sub/a": BEFORE, "odd:name": BEFORE})
    assert repo.run("diff", "HEAD~:model.dot", ":model.dot").returncode == 1
    assert repo.run("diff", "HEAD:./a", "../odd:name", folder="sub").returncode == 0
    assert repo.run("check", "--old", "HEAD~:model.dot", "--new", "HEAD:model.dot").returncode == 1
    for source, cause in [
        ("HEAD:x", "no such file in HEAD"),
        ("x:a", "no such file or rev"),
        ("HEAD:sub", "is a fold"),
    ]:
        assert f"{source}: {cause}" in repo.run("show", source).stderr


def test_outside_a_repository(tmp_path):
    done = run("check", cwd=tmp_path, GIT_CEILING_DIRECTORIES=str(tmp_path.parent))
    assert (done.returncode, "--old and --new" in done.stderr) == (2, True)


def test_git_diff_and_difftool_with_the_documented_setup(repo):
    setup = (ROOT / "docs" / "gate.md").read_text().partition("## `git diff`")[2].split("```")[1].removeprefix("sh")
    assert repo.shell("bash", "-ec", setup).returncode == 0
    repo.commit({"-a.dot": TRANSFORMER, "b.dot": TRANSFORMER + "\n"})
    repo.write({"model.dot": AFTER, "-a.dot": None})
    for command in (["diff"], ["difftool", "-y", "-t", "graphdiff"]):
        shown = repo.git(*command)
        assert "skip connection removed" in shown
        assert "-a.dot" in shown and "whole model was removed" in shown
    repo.git("mv", "b.dot", "c.dot")
    repo.stage({"c.dot": TRANSFORMER, "bad.dot": "digraph {", "-a.dot": TRANSFORMER})
    shown = repo.git("diff", "--cached")
    assert "b.dot → c.dot\nNo changes" in shown and "b/bad.dot:1" in shown


def test_the_html_report_holds_each_dump_in_one_page(repo, page):
    repo.write({"model.dot": AFTER, "<i>new": TRANSFORMER})
    assert repo.run("check", "-o", "report.html").returncode == 1
    page.goto((repo.path / "report.html").as_uri())
    assert page.locator("h2").all_inner_texts() == ["model.dot", "<i>new"]
    page.locator("nav").get_by_role("button", name="<i>new").click()
    assert ("A new model" in page.inner_text("nav"), page.inner_text("#crumbs")) == (True, "<i>new")
    page.fill("#filter", "skip")
    page.keyboard.press("Enter")
    assert (page.locator(".findings > li:visible").count(), page.locator("iframe").count()) == (1, 0)
    assert page.inner_text("#crumbs").startswith("model.dot")


def test_markdown_for_many_dumps_fits_a_comment(repo):
    names = [f"{'長' * 60}{number}" for number in range(70)]
    repo.commit(dict.fromkeys(names, BEFORE))
    repo.write(dict.fromkeys(names, AFTER))
    assert repo.run("check", "--format", "markdown").stdout.count("skip-removed") == 1
    text = repo.run("check", "--all", "--format", "markdown").stdout
    assert len(text.encode()) <= 65_000
    assert "more models left out" in text and "graphdiff accept" in text
