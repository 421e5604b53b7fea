"""The README shows what the commands print. `make golden` brings it up to date."""

import html
import os
import re
import textwrap

import decoder
from helpers import ROOT, run

import graphdiff

CALLS = {
    "right": "F.scaled_dot_product_attention(q, k, v, is_causal=True)",
    "wrong": "F.scaled_dot_product_attention(q, k, v)",
}


def assert_shown(start, end, text):
    path = ROOT / "README.md"
    before, shown, after = re.fullmatch(
        f"(?s)(.*?{re.escape(start)})(.*?)({re.escape(end)}.*)", path.read_text("utf-8")
    ).groups()
    if os.environ.get("UPDATE_GOLDEN"):
        path.write_text(before + (shown := text) + after, "utf-8")
    assert shown == text


def test_golden_readme(tmp_path):
    demo = run("diff", "fixtures/resnet-old.dot", "fixtures/resnet-new.dot", cwd=ROOT).stdout
    assert_shown("$ graphdiff diff fixtures/resnet-old.dot fixtures/resnet-new.dot\n", "```", demo)

    for name in ("before", *CALLS):
        graphdiff.save(graphdiff.snapshot(getattr(decoder, name)), tmp_path / name)
    cells = []
    for name in CALLS:
        lines = run("check", "--old", "before", "--new", name, cwd=tmp_path).stdout.splitlines()[1:]
        kept = [re.sub(" {3,}", "  ", line) for line in lines if not re.match(r"    |\d|If this|To tell", line)]
        text = "\n".join(textwrap.fill(line, 58, subsequent_indent="    ") for line in kept)
        cells.append(
            f'<td valign="top"><pre>\n{html.escape(re.sub(chr(10) + "{3,}", chr(10) * 2, text), False)}\n</pre></td>'
        )
    heads = "".join(f"<th><code>{call}</code></th>" for call in CALLS.values())
    assert_shown(
        "<!-- rewrites -->\n",
        "<!-- end -->",
        "\n".join(["<table>", f"<tr>{heads}</tr>", "<tr>", *cells, "</tr>", "</table>", ""]),
    )
