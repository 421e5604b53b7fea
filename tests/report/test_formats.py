import json
import re
import subprocess
from xml.etree import ElementTree

import jsonschema
import pygraphviz
import pytest
from helpers import FIXTURES, NEW, OLD, ROOT, Op, assert_golden, compare, dump, linear, need, run, written
from models import Transformer, tokens
from samples import HOSTILE, hostile_diff, many_edits_diff
from torch import nn
from torchview import draw_graph

import graphdiff

SVG = "{http://www.w3.org/2000/svg}"


def demo(name):
    return run("diff", OLD.name, NEW.name, "--format", name, cwd=FIXTURES).stdout


def svg_texts(svg):
    return [element.text for element in ElementTree.fromstring(svg).iter(f"{SVG}text")]


@pytest.mark.parametrize(("name", "file"), [("text", "txt"), ("json", "json"), ("markdown", "md"), ("dot", "dot")])
def test_golden(name, file):
    assert_golden(f"resnet.{file}", demo(name))


def test_golden_svg():
    """Coordinates vary with Graphviz's version, so the golden file holds the words."""
    assert_golden("resnet.svg.txt", "\n".join(sorted(svg_texts(demo("svg")))) + "\n")


def test_golden_html():
    assert_golden("resnet.html", re.sub(r"(?s)(<(svg|style|script))\b.*?(</\2>)|sha256-[^']+", r"\1…\3", demo("html")))


def test_golden_show():
    shown = [run("show", name, cwd=FIXTURES).stdout for name in ("transformer-old.dot", "resnet-unnamed.dot")]
    assert_golden("show.txt", "\n".join(shown))


@pytest.mark.parametrize("new", [OLD, NEW, FIXTURES / "transformer-new.dot"])
def test_json_follows_the_schema(new):
    schema = json.loads((ROOT / "graphdiff/schema.json").read_text())
    report = json.loads(run("diff", OLD, new, "--format", "json", "--matches").stdout)
    jsonschema.validate(report, schema)
    assert report == graphdiff.diff(OLD, new).to_dict(matches=True)
    with pytest.raises(jsonschema.ValidationError):
        jsonschema.validate({**report, "changes": [{"kind": "added"}]}, schema)


def test_a_huge_diff_is_cut_to_fit_and_says_so():
    result = many_edits_diff()
    markdown, text = result.render("markdown"), result.render("text")
    assert len(markdown.encode()) < 65_536 and "left out to fit" in markdown
    assert len(text.splitlines()) < 45 and "--all" in text


def test_one_edit_to_a_deep_transformer_fits_a_screen():
    model = Transformer(depth=24)
    old = dump(model, tokens())
    model.layers[11].mlp[1] = nn.GELU()
    svg = compare(old, dump(model, tokens())).render("svg")
    assert int(ElementTree.fromstring(svg).get("height").removesuffix("pt")) < 500
    assert "~ relu → gelu" in svg_texts(svg)


def test_layout_falls_back_to_pygraphviz_and_then_to_a_message(tmp_path):
    assert "unchanged ops" in run("diff", OLD, NEW, "--format", "svg", PATH=str(tmp_path)).stdout
    (tmp_path / "pygraphviz.py").write_text("raise ImportError")
    without = {"PATH": str(tmp_path), "PYTHONPATH": str(tmp_path)}
    done = run("diff", OLD, NEW, "--format", "svg", **without)
    assert done.returncode == 2 and "apt install graphviz" in done.stderr
    assert "No picture" in run("diff", OLD, NEW, "--format", "html", **without).stdout


def test_names_stay_text_in_a_terminal():
    text = hostile_diff().render("text")
    assert "\x1b" not in text and "\u202e" not in text and "\\x1b[31m" in text and "[bold]" in text


def test_names_stay_code_in_markdown():
    from markdown_it import MarkdownIt

    page = MarkdownIt("commonmark").enable("table").render(hostile_diff().render("markdown"))
    prose = re.sub(r"(?s)<code.*?</code>", "", page)
    assert "@octocat" in page and not re.search("script|@octocat|#12|<img", prose)
    assert prose.count("<td") == 4 * len(hostile_diff().to_dict()["findings"])


def test_names_stay_text_in_a_picture():
    texts = svg_texts(hostile_diff().render("svg"))
    assert all(any(name in text for text in texts) for name in HOSTILE if name.isprintable())


def test_saved_graphs_load_back_unchanged_and_render(tmp_path):
    sources = [*FIXTURES.glob("*.dot"), graphdiff.loads('digraph { "a\\\\" -> "100%\\nb\\"" -> node1 -> node1 }')]
    sources.append(graphdiff.loads(written(Op("Sub0", linear('%41\\"'), linear("b")), linear("c"))))
    for source in sources:
        graphdiff.save(source, path := tmp_path / "saved.dot")
        first = path.read_text()
        assert graphdiff.diff(source, path, strict=True).identical
        assert graphdiff.diff(source, graphdiff.loads(pygraphviz.AGraph(string=first).to_string())).identical
        assert subprocess.run([need("dot"), "-Tsvg", path], capture_output=True, check=True).stderr == b""
        graphdiff.save(graphdiff.load(path), path)
        assert path.read_text() == first


def test_two_runs_of_torchviz_save_as_the_same_bytes(tmp_path):
    models = [Transformer(), Transformer()]
    for name, model in zip("ab", models, strict=True):
        graphdiff.save(graphdiff.loads(dump(model, tokens(), show_attrs=True, show_saved=True)), tmp_path / name)
    assert (tmp_path / "a").read_bytes() == (tmp_path / "b").read_bytes()


def test_a_drawing_without_weights_gets_no_count_of_parameters(tmp_path):
    paths = [tmp_path / "old.dot", tmp_path / "new.dot"]
    for path, activation in zip(paths, (nn.ReLU(), nn.Tanh()), strict=True):
        path.write_text(draw_graph(nn.Sequential(nn.Linear(4, 4), activation), input_size=(2, 4)).visual_graph.source)
    assert str(graphdiff.diff(*paths)).splitlines()[1] == "1 edit"
    assert "trainable" not in run("show", paths[0]).stdout and "trainable" in run("show", OLD).stdout
