import json

import pytest
from helpers import NEW, OLD, run
from hypothesis import given
from hypothesis import strategies as st
from repo import AFTER, BEFORE

import graphdiff
from graphdiff.config.loading import from_table
from graphdiff.gate import acceptance_file

LENIENT = 'rules = { checkpoint-break = "warning", output-changed = "off" }\n'


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('\nfail_on = "error"', "2: unknown key 'fail_on'; did you mean 'fail-on'?"),
        ('[rules]\nskip-remove = "error"', "2: unknown rule 'skip-remove'; did you mean 'skip-removed'?"),
        ('[rules]\nskip-removed = "warn"', "2: skip-removed cannot be 'warn'; did you mean 'warning'?"),
        ('skip-removed = "error"', "1: unknown key 'skip-removed'; it is a rule"),
        ('[dumps."a.dot"]\nmax-param = 1', "2: unknown key 'max-param'; did you mean 'max-parameters'?"),
        ("max-growth = 0.1", "1: max-growth cannot be 0.1"),
        ('max-parameters = "5%"', "1: max-parameters cannot be"),
        ('exclude = "docs"', "1: exclude must be a list"),
        ("rules = 3", "1: rules must be a table"),
        ("[snapshots.a]\nseed = 1", "1: snapshot a needs model"),
        ('[snapshots.a]\nmodels = "a:b"', "2: unknown key 'models'; did you mean 'model'?"),
        ('[snapshots.a]\nmodel = "a:b"\nseed = true', "3: seed must be a whole number from 0 to 4294967295"),
        ('[snapshots.a]\nmodel = "a:b"\nstore = 0', "3: store must be true or false"),
        ('[snapshots.a]\nmodel = "a:b"\nstore = false\noutput = "x"', "1: a is not stored"),
        ('[snapshots.a]\nmodel = "a:b"\n[snapshots.b]\nmodel = "a:c"\noutput = "./a.dot"', "1: two snapshots have"),
        ("[snapshots]\na = 1", "2: a must be a table"),
        ("\n\nrules = = 1", "3:9: is not valid TOML"),
    ],
)
def test_a_fault_is_refused_with_its_line(tmp_path, text, message):
    (tmp_path / "graphdiff.toml").write_text(text)
    with pytest.raises(graphdiff.GraphdiffError) as refusal:
        graphdiff.check(graphdiff.diff(OLD, OLD), config=tmp_path / "graphdiff.toml")
    assert f"graphdiff.toml:{message}" in str(refusal.value)


@pytest.mark.parametrize(("name", "header"), [("pyproject.toml", "[tool.graphdiff]\n"), ("graphdiff.toml", "")])
def test_either_file_is_found_from_a_subfolder(tmp_path, name, header):
    (tmp_path / name).write_text(header + LENIENT)
    (tmp_path / "sub").mkdir()
    files = "check", "--old", OLD, "--new", NEW
    assert run(*files, cwd=tmp_path / "sub").returncode == 0
    assert run(*files, "--fail-on", "warning", cwd=tmp_path / "sub").returncode == 1


def test_each_dump_has_its_own_settings(repo):
    paths = ["model.dot", "toys/a.dot", "vendor/x/a.dot", "team/a.dot"]
    config = f'exclude = ["vendor"]\n[dumps."toys/*"]\n{LENIENT}'
    files = {"graphdiff.toml": config, "team/pyproject.toml": '[tool.graphdiff]\nrules.skip-removed = "error"'}
    repo.commit({**dict.fromkeys(paths, BEFORE), **files, "toys/pyproject.toml": "not [ours"})
    repo.write(dict.fromkeys(paths, AFTER))
    errors = {path: sum(v["severity"] == "error" for v in dump["violations"]) for path, dump in repo.check()[1].items()}
    assert errors == {"model.dot": 2, "toys/a.dot": 0, "team/a.dot": 3}


def test_a_fault_is_told_even_when_no_dump_changed(repo):
    repo.commit({"graphdiff.toml": "rulez = {}"})
    done = repo.run("check")
    assert (done.returncode, done.stdout) == (2, "")
    assert done.stderr == "graphdiff: error: graphdiff.toml:1: unknown key 'rulez'; did you mean 'rules'?\n"


def test_what_a_change_weakens_is_told(repo):
    repo.commit({"graphdiff.toml": 'max-growth = "5%"\nprotected-modules = ["stem"]\nmax-parameters = 10'})
    text = 'max-growth = "9%"\nmax-parameters = 5\nexclude = ["*.gv"]\n[dumps."a.dot"]\nrules.gradient-lost = "off"'
    repo.write({"graphdiff.toml": text})
    assert json.loads(repo.run("check", "--format", "json").stdout)["weakened"] == [
        "max-growth: 5% → 9%",
        "stem is no longer protected",
        "for a.dot, gradient-lost: error → off",
        "*.gv is now excluded",
    ]


@given(st.text(min_size=1), st.dictionaries(st.text(), st.text(), min_size=1))
def test_any_acceptance_reads_back(dump, subjects):
    entries = acceptance_file.entries_of(graphdiff.Violation("checkpoint-break", "error", "", subjects))
    acceptance = acceptance_file.new_acceptance(dump, "", "revision", entries)
    assert acceptance_file.parse(acceptance_file.render(acceptance).encode(), acceptance.path) == [acceptance]


@pytest.mark.parametrize(
    ("glob", "matches"),
    [("a", True), ("a/*.dot", True), ("**/m?.dot", True), ("a/b/**/m1.dot", True), ("a/b/m", False), ("b", False)],
)
def test_a_glob_takes_in_all_beneath_it(glob, matches):
    assert from_table({"exclude": [glob]}).excludes("a/b/m1.dot") == matches
