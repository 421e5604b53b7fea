"""What the page shows of runs and weights: the plot, the weights on the map, and a conversion's steps."""

import copy
import math
import sys
import tempfile
import types
from functools import cache

import pytest
import torch
import torch.nn.functional as F
from onnx import numpy_helper
from onnx_exports import exported
from onnxruntime.quantization import CalibrationDataReader, quantize_static
from playwright.sync_api import expect
from torch import nn
from toys import Three

import graphdiff

pytestmark = pytest.mark.usefixtures("at_each_width")
X = torch.randn(2, 6, 4, generator=torch.Generator().manual_seed(0))
HOSTILE = "<img src=x onerror=alert(1)>"


class Attention(nn.Module):
    def __init__(self, is_fused, forgets_cache):
        super().__init__()
        self.forgets_cache = forgets_cache
        self.maps = nn.ModuleDict({"qkv": nn.Linear(4, 12)} if is_fused else {name: nn.Linear(4, 4) for name in "qkv"})

    def forward(self, x, past):
        maps = self.maps
        q, k, v = maps["qkv"](x).chunk(3, -1) if "qkv" in maps else (layer(x) for layer in maps.values())
        if past is not None:
            k, v = torch.cat([past[0], k], 1), torch.cat([past[1], v], 1)
        mask = torch.ones(q.size(1), k.size(1), dtype=torch.bool)
        mask = mask.tril(0 if self.forgets_cache else k.size(1) - q.size(1))
        return F.scaled_dot_product_attention(q, k, v, mask), (k, v)


class Decoder(nn.Module):
    def __init__(self, is_fused=False, forgets_cache=False, act=nn.ReLU):
        super().__init__()
        self.first, self.attn, self.act, self.last = (
            nn.Linear(4, 4),
            Attention(is_fused, forgets_cache),
            act(),
            nn.Linear(4, 4),
        )

    def forward(self, x, cache=None):
        x, cache = self.attn(self.first(x), cache)
        return self.last(self.act(x)), cache


@cache
def recorded(**edits):
    return graphdiff.snapshot(lambda: (Decoder(**edits), X), scenarios=["decoding", "training", "gradients", "sizes"])


@cache
def edited(**edits):
    return graphdiff.diff(recorded(), recorded(**edits)).render("html")


@cache
def ported(**edits):
    torch.manual_seed(0)
    return graphdiff.diff(Decoder(), Decoder(is_fused=True, **edits), example=X).render("html")


@cache
def retrained():
    torch.manual_seed(684)  # with these weights, one layer drifts too far to be recognised by its values
    layers = {HOSTILE: nn.Linear(4, 4), "d": nn.Linear(4, 4)}
    old = Three(lambda m, x: m.d(m.c(getattr(m, HOSTILE)(m.b(m.a(x))))), **layers)
    new = copy.deepcopy(old)
    with torch.no_grad():
        for layer, factor in (new.b, 1.5), (getattr(new, HOSTILE), 1.1):
            layer.weight *= factor
    return graphdiff.diff(old, new, example=X, run=True).render("html")


@cache
def exported_and_retrained():
    torch.manual_seed(0)
    old = exported(Three(), X)
    new = copy.deepcopy(old)
    (weight,) = (tensor for tensor in new.graph.initializer if tensor.name == "b.bias")
    weight.CopyFrom(numpy_helper.from_array(numpy_helper.to_array(weight) + 0.05, weight.name))
    return graphdiff.diff(old, new, run=True).render("html")


@cache
def transposed():
    torch.manual_seed(0)
    old, new = Three(lambda m, x: m.a(x)), Three(lambda m, x: x @ m.a.weight + m.a.bias)
    return graphdiff.diff(old, new, example=X).render("html")


def distances(page):
    labels = page.locator(".point").evaluate_all("points => points.map(point => point.ariaLabel)")
    return {name: float(rest.partition(",")[0]) for name, _, rest in (label.rpartition(": ") for label in labels)}


def point(page, name):
    return page.locator(f'.point[aria-label^="{name}:"]')


def choose(page, run):
    page.get_by_role("group", name="Run to plot").get_by_role("button", name=run).click()


def centre(locator):
    bounds = locator.bounding_box()
    return bounds["x"] + bounds["width"] / 2, bounds["y"] + bounds["height"] / 2


def test_the_plot_has_each_module_in_forward_order_on_a_log_scale(open_report):
    page = open_report(edited(act=nn.GELU))
    found = distances(page)
    assert list(found) == ["first", "attn.maps.q", "attn.maps.k", "attn.maps.v", "attn", "act", "last", "outputs"]
    assert [name for name, distance in found.items() if distance > 1e-3] == ["act", "last", "outputs"]
    across = [centre(point(page, name))[0] for name in found]
    assert across == sorted(across) and across[-1] < page.viewport_size["width"]
    (top, y_top), (next_tick, y_next) = (
        (float(tick.text_content()), centre(tick.locator("line"))[1]) for tick in page.locator(".tick").all()[:2]
    )
    share = math.log(top / found["act"]) / math.log(top / next_tick)
    assert centre(point(page, "act"))[1] == pytest.approx(y_top + share * (y_next - y_top), abs=1.5)
    assert page.inner_text("#readout").endswith("the first to differ") and "act" in page.inner_text("#readout")


def test_a_point_opens_its_module_by_mouse_and_by_keyboard(open_report):
    page = open_report(edited(act=nn.GELU))
    x, y = centre(point(page, "attn"))
    page.mouse.click(x + 6, y - 6)
    assert page.evaluate("location.hash") == "#module=attn"
    expect(page.locator("#crumbs button").last).to_be_in_viewport()
    page.locator("#runs button").last.focus()
    for key in ("Tab", "ArrowRight", "ArrowRight", "Enter"):
        page.keyboard.press(key)
    assert page.evaluate("location.hash") == "#module=last"
    expect(page.locator("aside h3")).to_be_in_viewport()


def test_a_cache_bug_is_one_point_and_other_scenarios_have_all(open_report):
    page = open_report(edited(forgets_cache=True))
    assert page.inner_text("#runs [aria-pressed=true]") == "≠ decoding"
    assert list(distances(page)) == ["attn"] and distances(page)["attn"] > 0.01
    for run in ("plain run", "training", "gradients", "other sizes"):
        choose(page, run)
        assert len(distances(page)) > 4 and max(distances(page).values()) < 1e-3
    choose(page, "decoding")
    point(page, "attn").click()
    assert page.inner_text("aside h3") == "attn first differs with a cache here"


def test_a_port_plots_the_modules_that_pair_and_shows_its_steps(open_report):
    page = open_report(ported())
    found = distances(page)
    assert {"first", "attn", "last"} <= found.keys() and "attn.maps.qkv" not in found and max(found.values()) < 1e-6
    steps = page.locator(".findings > li", has_text="fused into").locator(".steps code").all_inner_texts()
    assert "qkv.weight = cat(q.weight, k.weight, v.weight, dim=0)" in steps
    flawed = distances(open_report(ported(act=nn.GELU)))
    assert [name for name, distance in flawed.items() if distance > 1e-3] == ["act", "last", "outputs"]


def test_a_run_with_real_weights_and_the_weights_on_the_map(open_report):
    page = open_report(retrained())
    found = distances(page)
    assert list(found) == ["a", "b", HOSTILE, "c", "d", "outputs"] and found["a"] == 0 < found["b"]
    assert found[HOSTILE] > 0.5
    assert "Run with their own weights" in page.inner_text("nav")
    moved = page.locator("#picture .node.moved").all_text_contents()
    assert len(moved) == 2 and "weights moved by 50%" in moved[0] and "weights moved by 10%" in moved[1]
    page.get_by_role("list", name="Changed weights").get_by_role("button").first.click()
    assert page.evaluate("location.hash") == "#module=b" and "weight moved by\t50%" in page.inner_text("aside")
    assert page.locator("img").count() == 0


def test_the_error_that_a_layer_adds_leaves_out_what_it_inherits(open_report):
    page = open_report(exported_and_retrained())
    assert distances(page)["c"] > 1e-4
    choose(page, "error added")
    assert [name for name, error in distances(page).items() if error > 1e-4] == ["b"]


def test_a_conversion_that_is_only_offered_shows_its_steps(open_report):
    page = open_report(transposed())
    assert page.inner_text("h1").startswith("Results differ")
    assert page.locator(".model > .steps code").all_inner_texts() == ["a.weight = a.weight.permute(1, 0)"]


GATED = """import torch
class Net(torch.nn.Linear):
    def forward(self, x, gated=False):
        if gated:
            x = x.{0}()
        return super().forward(x)
    def squash(self, x, bound):
        return x.{0}() * bound
def example():
    return Net(4, 4), torch.ones(2, 4)
"""


def test_variants_and_unreached_lines_are_on_the_page(open_report, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    recipes = []
    for gate in ("tanh", "sigmoid"):
        (path := tmp_path / f"{gate}.py").write_text(GATED.format(gate))
        monkeypatch.setitem(sys.modules, gate, module := types.ModuleType(gate))
        module.__file__ = str(path)
        exec(compile(path.read_text(), str(path), "exec"), vars(module))
        recipes.append(module.example)
    page = open_report(graphdiff.diff(*recipes))
    expect(page.locator(".undrawn li")).to_contain_text(["with gated=True", "sigmoid.py:8"])
    expect(page.locator(".recipe")).to_contain_text("model.squash(x=x, bound=...)")
    expect(page.locator('#runs [aria-pressed="true"]')).to_have_text("≠ with gated=True")
    assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")


def test_the_chosen_run_is_in_the_address(open_report):
    page = open_report(edited(forgets_cache=True))
    choose(page, "gradients")
    point(page, "attn").click()
    assert page.evaluate("location.hash") == "#module=attn&run=gradients"
    page.reload()
    expect(page.locator("#runs [aria-pressed=true]")).to_contain_text("gradients")
    page.go_back()
    page.go_back()
    expect(page.locator("#runs [aria-pressed=true]")).to_contain_text("decoding")
    assert page.inner_text("#notice") == ""


def test_a_cache_bug_leads_to_its_module(open_report):
    for control in (".diverging", "button.rule"):
        page = open_report(edited(forgets_cache=True))
        page.click(control)
        assert page.evaluate("location.hash") == "#module=attn"


def test_the_facts_are_in_view_beneath_a_plot(open_report):
    page = open_report(edited(act=nn.GELU), "#module=act")
    for row in page.locator("aside .differs").all():
        expect(row).to_be_in_viewport(ratio=1)
    assert page.locator("aside .differs").count() > 1


@cache
def quantised():
    class Batches(CalibrationDataReader):
        def __init__(self, name):
            self.left = iter([{name: X.numpy()}])

        def get_next(self):
            return next(self.left, None)

    torch.manual_seed(0)
    old = exported(nn.Sequential(*(layer for _ in range(4) for layer in (nn.Conv1d(6, 6, 1), nn.ReLU()))), X)
    with tempfile.TemporaryDirectory() as folder:
        quantize_static(copy.deepcopy(old), f"{folder}/new.onnx", Batches(old.graph.input[0].name))
        return graphdiff.diff(old, f"{folder}/new.onnx", run=True).render("html")


def test_a_quantised_file_keeps_its_activations_and_leads_to_its_worst_layer(open_report):
    page = open_report(quantised())
    assert page.locator("#picture :is(.removed, .added)").count() == 0
    assert "in the quantised range" in page.text_content("#picture")
    error, layer = page.locator(".ranked").first.inner_text().split(maxsplit=1)
    choose(page, "error added")
    assert max(distances(page).values()) == pytest.approx(float(error), rel=0.02)
    page.locator(".ranked").first.click()
    assert layer.split()[-1] == page.inner_text("aside h3").split()[0]
