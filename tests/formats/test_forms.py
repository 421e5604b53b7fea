"""A dump gives the same graph however it was saved, and what is no dump gets a message that says why."""

import gzip
import io
import zipfile

import pygraphviz
import pytest
from helpers import FIXTURES, OLD, kinds, notes

import graphdiff
from graphdiff import limits


def each_line(pattern):
    return lambda text: "".join(pattern.format(n, line) for n, line in enumerate(text.splitlines(), 1)).encode()


FORMS = {
    "crlf": lambda text: text.replace("\n", "\r\n").encode(),
    "crlf twice": lambda text: text.replace("\n", "\r\r\n").encode(),
    "bom": lambda text: text.encode("utf-8-sig"),
    "utf-16": lambda text: text.encode("utf-16"),
    "utf-16 without a mark": lambda text: text.encode("utf-16-be"),
    "latin-1": lambda text: f"// café\n{text}".encode("latin-1"),
    "gzip": lambda text: gzip.compress(text.encode()),
    "fence": lambda text: f"My digraph, or graph {{x}}:\n```dot\n{text}```\nThanks".encode(),
    "log": lambda text: f"graph built\nINFO dump: {text}epoch 1 -> loss 0.3\n".encode(),
    "no-break spaces": lambda text: text.replace("\t", "\xa0\xa0").encode(),
    "line numbers": each_line("{:>4}  {}\n"),
    "line numbers between": each_line("{}\n{}\n"),
    "table rows": each_line("| {1} | |\n"),
    "numbered table rows": each_line("| {} | {} |\n"),
    "quotation": each_line("> {1}\n"),
    "time stamps": each_line("2024-05-01T10:00:{:02}Z {}\n"),
    "saved by graphviz": lambda text: pygraphviz.AGraph(string=text).to_string().encode(),
}


@pytest.mark.parametrize("sample", ["resnet-unnamed.dot", "resnet-attrs-saved.dot", "transformer-old.dot"])
@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_same_graph(tmp_path, sample, form):
    path = tmp_path / "Digraph"
    path.write_bytes(FORMS[form]((FIXTURES / sample).read_text()))
    assert kinds(FIXTURES / sample, path, strict=True) == {}
    assert ("statement order" in notes(FIXTURES / sample, path)) == (form == "saved by graphviz")


def test_line_numbers_are_those_of_the_whole_file():
    clean, wrapped = graphdiff.load(OLD), graphdiff.loads("a\nb\n" + OLD.read_text())
    assert wrapped.nodes["fc.bias"]["lines"] == (clean.nodes["fc.bias"]["lines"][0] + 2,)


def test_a_named_graph_repeated_word_for_word_is_one_graph():
    assert len(graphdiff.loads("digraph net { a -> b }\n" * 3)) == 2


def checkpoint():
    with zipfile.ZipFile(data := io.BytesIO(), "w") as archive:
        archive.writestr("data.pkl", "x")
    return data.getvalue()


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b" \n", "bad: is empty"),
        (OLD.read_bytes()[:900], r"bad:\d+:\d+: .*cut short"),
        (b'digraph {\n a [label="x]\n}', "bad:2:11: this string is never closed"),
        (b"digraph {\n  fc.weight -> b\n}", "bad:2:5: syntax error"),
        (b"digraph {\n1 [label=]\n2 }", "bad:2:10: syntax error: expected an attribute value"),
        (b"digraph { a -- b }", "bad:1:13: .*`->`"),
        (b"digraph {\n<<<<<<< HEAD\na\n=======\nb\n>>>>>>> x\n}", "bad:2: .*merge-conflict"),
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:00\n", "git lfs pull"),
        (b"%PDF-1.5\n", "rendered PDF.*DOT source"),
        (b"\x89PNG\r\n", "rendered PNG"),
        (b'<?xml version="1.0"?>\n<svg>', "rendered SVG"),
        (checkpoint(), "checkpoint"),
        (b"\x40\0\0\0\0\0\0\0" + b'{"w":{"dtype":"F32"}}', "damaged .safetensors"),
        (b"\x08\x07\x12\0\0\x01", "ONNX file that is cut short"),
        (b"\x7fELF\0\0\x01", "binary"),
        (b"digraph { a }\ndigraph { b }", "bad:2: a second graph"),
        (OLD.read_bytes() * 2, "a second graph"),
        (b"digraph { a }\n b -> c\n}", "bad:2: DOT statements go on"),
        (b"graph { a -- b }", "undirected"),
        (b"import torch\n", "no DOT graph"),
        (gzip.compress(b"digraph { a }")[:-9], "gzip"),
        ("digraph {}".encode("utf-16")[:-1], "UTF-16"),
        (b"digraph {" + b"{" * 1001, "nested deeper"),
        (b"digraph { {%s} -> {%s} }" % ((" ".join(map(str, range(2000))).encode(),) * 2), "expand past"),
        (b"digraph { graphdiff_format=99 }", "format 99.*upgrade"),
        (b"digraph { graphdiff_format=1\n a [role=op]\n a -> b }", "bad:3: node 'b' has no role"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_input_names_its_cause(tmp_path, data, message):
    (tmp_path / "bad").write_bytes(data)
    with pytest.raises(graphdiff.GraphdiffError, match=message):
        graphdiff.load(tmp_path / "bad")


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_size_is_limited_also_after_gunzip(tmp_path, monkeypatch, pack):
    monkeypatch.setattr(limits, "MAX_BYTES", 1 << 20)
    (tmp_path / "big").write_bytes(pack(b" " * (2 << 20)))
    with pytest.raises(graphdiff.GraphdiffError, match="limit of 1 MiB"):
        graphdiff.load(tmp_path / "big")
