import json
import runpy

import pytest
from repo import Repo

import graphdiff
from graphdiff.formats.dot import stable_writer
from graphdiff.github import action
from graphdiff.graph.recording import Recording
from graphdiff.project import CodeOnDisk
from graphdiff.record.torch.entry import record_recipe

FILE = "nets/model.py"
MODEL = """\
import torch
from torch import nn


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.norm = nn.LayerNorm(8)
        self.mlp = nn.Sequential(
            nn.Linear(8, 8),
            nn.ReLU(),
            nn.Dropout(0.1),
            nn.Linear(8, 8, bias=True),
        )

    def forward(self, x):
        y = self.mlp(self.norm(x))
        y = y.tanh()
        return x + y


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.shift = nn.Parameter(torch.zeros(8))
        self.blocks = nn.ModuleList([Block() for _ in range(2)])
        self.layer = nn.TransformerEncoderLayer(8, 2, 16)
        self.fc = nn.Linear(8, 3)

    def forward(self, x):
        x = x + self.shift
        for block in self.blocks:
            x = block(x)
        x = self.layer(x)
        return (
            self.fc(x)
            .mul(2)
            .softmax(-1)
        )


def example():
    return Net(), torch.ones(2, 4, 8)
"""
WIDER = MODEL.replace("nn.Linear(8, 3)", "nn.Linear(8, 5)")


@pytest.fixture
def project(tmp_path, monkeypatch):
    repo = Repo(tmp_path / "project")
    monkeypatch.chdir(repo.path)
    return repo


def built_earlier(project, code, file=FILE):
    project.write({file: code})
    return graphdiff.snapshot(*runpy.run_path(str(project.path / file))["example"](), probe=False)


def from_recipe(project, code, file=FILE):
    project.write({file: code})
    (graph, *_), _ = record_recipe(lambda: runpy.run_path(str(project.path / file))["example"], Recording(probe=False))
    return graphdiff.loads(stable_writer.render(graph))


def sources(old, new):
    return [finding["source"] for finding in graphdiff.diff(old, new).to_dict()["findings"]]


def at(code, text, file=FILE):
    return {"file": file, "line": code[: code.index(text)].count("\n") + 1}


@pytest.mark.parametrize("take", [built_earlier, from_recipe])
@pytest.mark.parametrize(
    ("before", "after", "line"),
    [
        ("nn.Linear(8, 3)", "nn.Linear(8, 5)", None),
        ("LayerNorm(8)", "LayerNorm(8, eps=0.1)", None),
        ("nn.ReLU()", "nn.GELU()", None),
        ("Dropout(0.1)", "Dropout(0.3)", None),
        ("bias=True", "bias=False", None),
        ("nn.ReLU(),", "nn.ReLU(),\n            nn.Softplus(),", "nn.Softplus"),
        ("(8, 2, 16)", "(8, 2, 32)", None),
        ("zeros(8)", "zeros(4, 8)", None),
        ("range(2)", "range(3)", None),
        ("range(2)", "range(1)", None),
        ("            nn.ReLU(),\n", "", "self.mlp ="),
        ("y.tanh()", "y.sigmoid()", None),
        (".mul(2)", ".mul(3)", None),
        ("return x + y", "return y", "y.tanh()"),
        ("y = y.tanh()", "y = y.tanh()\n        y = y.clamp(max=4)", "y.clamp"),
        ("        y = y.tanh()\n", "", "y = self.mlp"),
    ],
)
def test_a_finding_points_at_the_edited_line(project, take, before, after, line):
    edited = MODEL.replace(before, after)
    assert at(edited, line or after) in sources(take(project, MODEL), take(project, edited))


def test_comments_layout_and_order_change_no_byte(project):
    start, block, net, example = MODEL.split("\n\n\n")
    moved = "\n\n".join([start, "# a comment", example, net, block]).replace("nn.Linear(8, 3)", "nn.Linear(\n8, 3,\n)")
    for name, code in (("a.dot", MODEL), ("b.dot", moved)):
        graphdiff.save(built_earlier(project, code), name)
    text = (project.path / "a.dot").read_text()
    assert text == (project.path / "b.dot").read_text()
    assert {line.split(".")[0] for line in text.splitlines() if FILE in line} == {'  graph ["sources', '  graph ["code'}
    assert str(project.path) not in text


def test_lines_are_found_in_the_code_as_it_is_now(project):
    old, new = built_earlier(project, MODEL), built_earlier(project, WIDER)
    for file, code in ((FILE, "# one\n# two\n" + WIDER), (FILE, WIDER.replace("Net", "Model")), ("src/net.py", WIDER)):
        project.write({FILE: None})
        project.write({file: code})
        assert sources(old, new) == [at(code, "self.fc =", file)]
    assert graphdiff.diff(new, built_earlier(project, WIDER, "src/net.py")).identical
    project.write({"src/net.py": "class Net(:"})
    assert sources(old, new) == [None]


def test_a_library_model_points_at_the_line_that_builds_it(project):
    code = "import torch\n\ndef example():\n    net = torch.nn.TransformerEncoderLayer(8, 2, 16)\n"
    code += "    return net, torch.ones(2, 8)\n"
    edited = code.replace("16", "32")
    assert sources(from_recipe(project, code), from_recipe(project, edited)) == [at(edited, "net =")]
    assert sources(built_earlier(project, code), built_earlier(project, edited)) == [None]


def test_each_tree_gives_its_own_lines(project, capsys):
    for code in (MODEL, WIDER):
        graphdiff.save(built_earlier(project, code), "model.dot")
        project.stage() if code is WIDER else project.commit()
    project.write({FILE: "\n\n" + WIDER})
    line = at(WIDER, "self.fc =")["line"]
    assert project.check("--staged")[1]["model.dot"]["findings"][0]["source"]["line"] == line
    assert project.check(folder="nets")[1]["model.dot"]["findings"][0]["source"] == {"file": FILE, "line": line + 2}
    project.git("commit", "-qm", "wider")
    for name in ("text", "markdown", "html"):
        assert f"{FILE}:{line}" in project.run("diff", "HEAD~:model.dot", "HEAD:model.dot", "--format", name).stdout

    project.write({FILE: None, "event.json": json.dumps({})})
    environment = {"GITHUB_EVENT_PATH": "event.json", "RUNNER_TEMP": str(project.path.parent)}
    environment |= {"GITHUB_OUTPUT": "", "GITHUB_STEP_SUMMARY": ""}
    with pytest.MonkeyPatch.context() as patch:
        for name, value in environment.items():
            patch.setenv(name, value)
        action.run()
    assert f"::notice file={FILE},line={line},title=graphdiff%3A model.dot::fc: " in capsys.readouterr().out


def test_no_path_in_a_dump_leads_out_of_the_project(project):
    (outside := project.path.parent / "outside.py").write_text(MODEL)
    (project.path / "link.py").symlink_to(outside)
    assert {CodeOnDisk("").read(path, 10) for path in ("../outside.py", str(outside), "link.py", "a\0.py")} == {None}


def test_the_page_shows_the_old_line_beside_the_new(project, page):
    for code in (MODEL, WIDER.replace("8, 5)", "8, 5)  # </code><b>")):
        graphdiff.save(built_earlier(project, code), "model.dot")
        project.commit()
    for command in (["diff", "HEAD~:model.dot", "HEAD:model.dot"], ["check", "--base", "HEAD~"]):
        project.run(*command, "-o", "report.html")
        page.goto("about:blank")
        page.goto(f"{(project.path / 'report.html').as_uri()}#module=fc")
        line = f"{FILE}:{at(MODEL, 'self.fc =')['line']}"
        assert page.locator("aside .source").all_inner_texts()[:2] == [
            f"was built at {line}\nself.fc = nn.Linear(8, 3)",
            f"built at {line}\nself.fc = nn.Linear(8, 5) # </code><b>",
        ]
