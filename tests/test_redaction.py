"""Secrets and the home folder stay out of all that is shown or stored, and other text stays as it is."""

import json
import random
import shlex
import string

import pytest

import graphdiff
from graphdiff import redaction, shell
from graphdiff.config.model import Recipe
from graphdiff.gate import acceptance_file
from graphdiff.github import runner
from graphdiff.graph.target import parse_target
from graphdiff.redaction import redacted
from graphdiff.report.inert import printable
from graphdiff.setup.recipes import is_same_call, with_model

TOKEN = "hf_" + "Ab3" * 11


@pytest.fixture(autouse=True)
def environment(monkeypatch):
    variables = {
        "HOME": "/home/ada",
        "USERPROFILE": "/home/ada",
        "HUB_TOKEN": 'pl41n "v<l\\ue',
        "DB_PASSWORD": "example",
    }
    variables |= {
        "TOKENIZERS_PARALLELISM": "false",
        "MAX_TOKENS": "12345678",
        "DB": "pg://u:s3same77@db/x",
        "TOKEN": "",
    }
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    monkeypatch.setattr(redaction, "_known", set())
    redaction.look_at_environment()
    yield
    redaction.look_at_environment()


@pytest.mark.parametrize(
    "before, secret, after",
    [
        ("build('", TOKEN, "')"),
        ("got ", "ghp_" + "a1" * 18, "."),
        ("", "sk-proj-" + "Zx9" * 12, ""),
        ("id ", "AKIA" + "B7" * 8, ""),
        ("Authorization: Bearer ", "abc123def456ghi", ""),
        ('m:f(token="', "x", '", depth=2)'),
        ("m:f(size='s', api_key = '", "it\\'s", "')"),
        ("m:f(password=", "123456", ")"),
        ("m:f(hub={'apiKey': '", "a b", "'})"),
        ("'m:f(hf_token=\\'", "abc", "\\')'"),
        ('m:f(token="', "never closed", ""),
        ("https://me:", "p@ss/w", "@host/w"),
        ("https://", "0123456789abcdef01", "@host/w"),
        ("https://host/w?v=1&X-Amz-Signature=", "ab%2F", "&x=2"),
        ("denied: ", 'pl41n "v<l\\ue', "!"),
        ("denied: '", 'pl41n "v<l\\\\ue', "'"),
        ("wrong: ", "s3same77", ""),
    ],
)
def test_a_secret_is_masked(before, secret, after):
    assert redacted(before + secret + after) == f"{before}REDACTED{after}"
    assert redacted(f"{before}REDACTED{after}") == f"{before}REDACTED{after}"


@pytest.mark.parametrize(
    "text",
    [
        'm:f(pad_token="<pad>", eos_token="end", num_tokens=8, token=True, key="model", image_key="pixels")',
        'Tokenizer(new_token="[X]", max_token=max_token, token=token)',
        "token = self.embed(x1); token=layer1(x)",
        "model:example, false, 12345678",
        "https://host:8080/a@b ssh://git@host/x https://host/w?revision=main",
        "/home/adam/x /data/home/ada /home/ada.old",
        "blocks.0.mask-head_with_a_very_long_name_0123456789 hf_model.embed_tokens",
    ],
)
def test_ordinary_text_stays(text):
    assert redacted(text) == text


def test_the_home_folder_is_a_tilde_unless_it_is_the_root(monkeypatch):
    assert redacted("into /home/ada, '/home/ada/w.pt' and /home/ada.") == "into ~, '~/w.pt' and ~."
    monkeypatch.setenv("HOME", "/")
    redaction.look_at_environment()
    assert redacted("/layer/Conv / 2") == "/layer/Conv / 2"


def test_a_secret_goes_before_the_text_is_cut():
    assert printable(f"at {TOKEN} and more", 14) == "at REDACTED a…"


def test_any_value_of_a_secret_argument_is_hidden_wherever_it_is_quoted():
    draw = random.Random(0)
    for _ in range(100):
        value = "q7" + "".join(draw.choices(string.ascii_letters + string.punctuation + "é", k=draw.randint(10, 20)))
        recipe = f"m:f(password={value!r}, depth=2)"
        assert redacted(recipe).replace('"', "'") == "m:f(password='REDACTED', depth=2)"
        parse_target(recipe)
        assert redacted(f"refused {value} ") == "refused REDACTED "


@pytest.mark.parametrize("name", ["text", "json", "markdown", "html", "dot"])
def test_no_format_holds_a_secret(name):
    old = graphdiff.loads("digraph { a -> b }")
    new = graphdiff.loads(f'digraph {{ a -> "{TOKEN}" -> "/home/ada/w" -> "u://me:pw1@h" -> b }}')
    report = graphdiff.diff(old, new).render(name)
    assert "REDACTED" in report
    assert not any(secret in report for secret in (TOKEN[:12], "/home/ada", "pw1"))
    assert name != "json" or json.loads(report)["changes"]


def test_a_stored_graph_holds_no_secret(tmp_path):
    graphdiff.save(graphdiff.loads(f'digraph {{ a -> "{TOKEN}" -> "/home/ada/w" }}'), tmp_path / "a.dot")
    text = (tmp_path / "a.dot").read_text()
    assert TOKEN not in text and "/home/ada" not in text and "~/w" in text


def test_a_printed_command_gives_the_recipe_its_secrets(monkeypatch):
    monkeypatch.setenv("HF_TOKEN", TOKEN)
    recipe = f'm:f("{TOKEN}", url="https://me:pw@h/w", path="/home/ada/w.pt")'
    command = printable(shell.command_line(["/home/ada/my env/graphdiff", "--model", recipe]))
    assert command.startswith("~/'my env/graphdiff' ")
    written = shlex.split(command)[-1]
    assert written == 'm:f("${HF_TOKEN}", url="https://me:${PASSWORD}@h/w", path="${HOME}/w.pt")'
    monkeypatch.setenv("PASSWORD", "pw")
    assert parse_target(written).arguments() == parse_target(recipe).arguments()
    assert acceptance_file.storable(written) == acceptance_file.storable(recipe)
    assert parse_target('m:f("${PATH}")').arguments() == (["${PATH}"], {})


def test_an_acceptance_holds_whichever_token_it_names():
    stored = b"format = 1\nab.dump = 'm:f(token=\"first\")'\nab.results-changed.results = '1'\n"
    (old,) = acceptance_file.parse(stored, "a.toml")
    new = acceptance_file.new_acceptance('m:f(token="second")', "", "", old.entries, f"with {TOKEN}")
    assert old.dump == new.dump
    assert not any(secret in new.path + acceptance_file.render(new) for secret in ("second", TOKEN))


def test_the_names_of_listed_models_hold_no_secret():
    listed = [{"size": "s", "token": "a b"}, ["m", TOKEN], {"pad_token": "x"}]
    members = Recipe("m:f", "out", lister="m:sizes").members("zoo", listed)
    names = ["size=s-token=REDACTED", "m-REDACTED", "pad_token=x"]
    assert [recipe.output for recipe in members.values()] == [f"out/{name}.dot" for name in names]
    assert members["zoo/m-REDACTED"].model == f"m:f('m', '{TOKEN}')"


def test_init_writes_a_reference(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.warns(graphdiff.GraphdiffWarning, match="set TOKEN"):
        _, text, recipe = with_model('net:build(token="abc")', [])
    assert "abc" not in text and recipe.output == "net.dot"
    assert parse_target(recipe.model).arguments() == ([], {"token": "abc"})
    assert is_same_call(recipe.model, "net:build(token='rotated')")


def test_the_action_annotates_without_secrets_and_keeps_its_paths(tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("GITHUB_OUTPUT", str(tmp_path / "outputs"))
    runner.annotate("error", TOKEN, 'm:f(token="abc")', "u://me:pw@h")
    runner.set_outputs(json="/home/ada/report.json")
    assert capsys.readouterr().out.count("REDACTED") == 3
    assert (tmp_path / "outputs").read_text() == "json=/home/ada/report.json\n"
