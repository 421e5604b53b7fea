"""Finding one's way in the page, at a desktop's width and at a phone's."""

from collections import OrderedDict
from functools import cache

import pytest
import torch
from helpers import compare, linear, written
from onnx_exports import exported
from playwright.sync_api import expect
from repo import AFTER, BEFORE, Repo
from samples import residual_stack
from torch import nn
from toys import Three, snap

import graphdiff

pytestmark = pytest.mark.usefixtures("at_each_width")
LONG = "feature_extraction_backbone.intermediate_representations.projection_normalisation.dense"


def chain(**layers):
    return nn.Sequential(OrderedDict(layers))


def page_of(old, new):
    return graphdiff.diff(snap(old), snap(new)).render("html")


def stack(act, width=4):
    def layer():
        return chain(norm=nn.LayerNorm(width), mlp=chain(fc=nn.Linear(width, width), act=act()))

    return chain(stem=nn.Linear(4, width), layers=nn.Sequential(*(layer() for _ in range(9))))


@cache
def folded_stack():
    return page_of(stack(nn.ReLU), stack(nn.GELU))


@cache
def widened():
    return page_of(stack(nn.ReLU, 6), stack(nn.ReLU, 3))


@cache
def called_twice():
    def model(between):
        return Three(lambda m, x: m.a(between(m.a(x))), a=chain(fc=nn.Linear(4, 4), act=nn.Tanh()), b=None, c=None)

    return page_of(model(torch.sin), model(torch.cos))


@cache
def long_name():
    return compare(*(written(linear(LONG, None, 8, width)) for width in (8, 9))).render("html")


def before_rename():
    return chain(first=nn.Linear(4, 4), act=nn.Tanh(), last=chain(fc=nn.Linear(4, 4), act=nn.ReLU()))


def after_rename():
    return chain(first=nn.Linear(4, 4), squash=nn.Tanh(), act=chain(fc=nn.Linear(4, 4), act=nn.ReLU()))


@pytest.fixture(scope="module")
def checks(tmp_path_factory):
    """The pages of a check that passed, and of one with three unrelated models."""
    repo = Repo(tmp_path_factory.mktemp("checks"))
    graphdiff.save(snap(before_rename()), repo.path / "renamed.dot")
    repo.commit({"a.dot": BEFORE, "b.dot": written(linear("tail.fc", None, 8, 8))})
    passed = repo.run("check", "--format", "html").stdout
    graphdiff.save(snap(after_rename()), repo.path / "renamed.dot")
    repo.write({"a.dot": AFTER, "b.dot": written(linear("tail.fc", None, 8, 9))})
    return {"passed": passed, "several": repo.run("check", "--format", "html").stdout}


@pytest.fixture(scope="module")
def many_models(tmp_path_factory):
    repo, names = Repo(tmp_path_factory.mktemp("many")), [f"zoo/<i>{number:02} & co.dot" for number in range(30)]
    repo.commit(dict.fromkeys(names, residual_stack(2)))
    repo.write(dict.fromkeys(names, residual_stack(2, edited=1)))
    return repo.run("check", "--format", "html").stdout


def box(page, name):
    return page.locator("#picture").get_by_role("button", name=name)


def test_back_leads_to_the_place_before(open_report):
    page = open_report()
    box(page, "layer3").click()
    page.click("text=skip connection removed")
    page.keyboard.press("k")
    for place, findings in ("layer2.1", ["skip connection removed"]), ("layer3", ["block added"]), ("model", []):
        page.go_back()
        expect(page.locator("#crumbs button").last).to_have_text(place)
        expect(page.locator("li.current .title")).to_contain_text(findings)
        assert page.locator("li.current").count() == len(findings)
    page.go_forward()
    expect(page.locator("#crumbs button").last).to_have_text("layer3")


def test_a_link_brings_its_place_into_view(open_report, checks):
    page = open_report(checks["several"], "#model=renamed.dot&finding=1")
    expect(page.locator("li.current .title")).to_be_in_viewport(ratio=1)
    page = open_report(checks["several"], "#model=renamed.dot")
    expect(page.locator("h2", has_text="renamed.dot")).to_be_in_viewport(ratio=1)
    page = open_report(address="#module=layer3.1.bn2")
    expect(page.locator("#picture .chosen")).to_be_in_viewport(ratio=0.9)
    assert page.inner_text("#notice") == ""


def test_a_link_to_nowhere_says_so(open_report):
    page = open_report(address="#at=length")
    expect(page.locator("#notice")).to_contain_text("no “at length”")
    for address in ("at=99", "module=layer2.<b>", "finding=77", "finding=length", "finding=1&place=9", "nothing"):
        page.evaluate("address => location.hash = address", address)
        expect(page.locator("#notice")).to_contain_text(address.rpartition("=")[2])
        expect(page.locator("#notice")).to_be_in_viewport()
    page.keyboard.press("j")
    assert page.inner_text("#notice") == ""


def test_the_filter_leads_into_a_folded_stack(open_report):
    page = open_report(folded_stack())
    page.keyboard.press("/")
    page.keyboard.type("layers.7.mlp\n")
    assert page.inner_text("aside h3").startswith("layers.7.mlp.act")
    page.fill("#filter", "layers.5")
    page.click(".finding")
    assert page.inner_text("aside h3").startswith("layers.5.mlp.act")
    page.fill("#filter", "layers.3.norm")
    assert page.inner_text("#no-match") == "No finding matches. Enter opens layers.3.norm."
    page.keyboard.press("Enter")
    assert page.inner_text("aside h3").startswith("layers.3.norm")


def test_the_filter_brings_a_later_model_into_view(open_report, checks):
    page = open_report(checks["several"])
    page.fill("#filter", "tail")
    assert page.locator("h2:visible").all_inner_texts() == ["b.dot"]
    expect(page.locator(".findings > li:visible")).to_be_in_viewport(ratio=1)
    page.fill("#filter", "")
    assert page.locator("h2:visible").count() == 3


def test_a_chosen_box_and_its_facts_are_both_in_view(open_report):
    page = open_report(address="#module=layer2.1")
    for choose in (box(page, "conv1").click, lambda: box(page, "− add").press("Enter")):
        choose()
        expect(page.locator("aside tr").first).to_be_in_viewport(ratio=1)
        chosen = page.locator("#picture .chosen").bounding_box()
        centre = [chosen["x"] + chosen["width"] / 2, chosen["y"] + chosen["height"] / 2]
        assert page.evaluate("([x, y]) => Boolean(document.elementFromPoint(x, y).closest('.chosen'))", centre)
    assert page.inner_text("aside caption").startswith("− removed")


def test_a_swipe_scrolls_a_phone_and_pans_a_desktop(open_report):
    page = open_report(address="#module=layer2.1")
    area, top = page.locator("#picture").bounding_box(), page.evaluate("scrollY")
    before = page.locator("#picture svg").bounding_box()["y"]
    device = page.context.new_cdp_session(page)
    device.send("Emulation.setTouchEmulationEnabled", {"enabled": True})
    for kind, down in ("touchStart", 0), ("touchMove", 40), ("touchMove", 80), ("touchMove", 120):
        finger = {"x": area["x"] + 10, "y": max(area["y"], 60) + 20 + down}
        device.send("Input.dispatchTouchEvent", {"type": kind, "touchPoints": [finger]})
    page.evaluate("new Promise(done => requestAnimationFrame(() => requestAnimationFrame(done)))")
    assert page.locator("#picture svg").bounding_box()["y"] > before + 30
    assert (page.evaluate("scrollY") < top) == (page.viewport_size["width"] == 390)


def test_a_module_that_is_called_twice_is_drawn_twice(open_report):
    page = open_report(called_twice())
    first, between, second = (box(page, name).bounding_box()["y"] for name in ("call 1 of 2", "cos", "call 2 of 2"))
    assert first < between < second
    box(page, "call 2 of 2").click()
    page.reload()
    assert page.inner_text("aside h3").startswith("a, call 2 of 2")


def test_a_renamed_module_keeps_its_class(open_report, checks):
    for now, was in ("act", "last"), ("squash", "act"):
        page = open_report(checks["several"], f"#model=renamed.dot&module={now}")
        assert page.locator("aside .differs > *").all_inner_texts() == ["module", was, now]
    assert "renamed from last" in page.text_content("#picture")


def test_the_findings_follow_the_open_module(open_report):
    page = open_report(address="#finding=2")
    page.locator("#outline").get_by_role("button", name="fc").click()
    assert "becomes 64→10" in page.inner_text("li.current")
    page.locator("#outline .part", has_text="layer1").press("Enter")
    assert page.locator(".findings > :is(.current, .here)").count() == 0


def test_another_width_lists_its_places(open_report):
    page = open_report(widened())
    page.click("text=6 → 3")
    places = page.get_by_role("combobox", name="Place")
    assert places.locator("option").count() >= 10
    places.select_option(places.locator("option", has_text="layers.4.mlp.fc").inner_text())
    assert page.inner_text("aside h3").startswith("layers.4.mlp.fc")
    page.keyboard.press("n")
    assert page.inner_text("aside h3").startswith("layers.5")


def test_a_theme_outlasts_a_reload(open_report):
    page = open_report()
    for choose, scheme in (page.locator("#theme").click, "dark"), (lambda: page.press("#theme", "Enter"), "light"):
        choose()
        page.reload()
        expect(page.locator("html")).to_have_css("color-scheme", scheme)


def test_a_check_that_passed_has_no_empty_panes(open_report, checks):
    page = open_report(checks["passed"])
    assert page.inner_text("h1").startswith("Passed") and page.locator("body > :visible").count() == 1


def test_long_names_break_at_dots(open_report):
    page = open_report(long_name(), f"#module={LONG}")
    pieces_on_one_line = """holder => [...holder.childNodes].filter(node => node.data?.trim()).map(node => {
        const range = document.createRange();
        range.selectNodeContents(node);
        return range.getClientRects().length === 1;
    })"""
    assert page.locator("aside h3").evaluate(pieces_on_one_line) == [True] * 4
    assert page.locator("aside h3").bounding_box()["height"] > 30
    assert all(page.locator(".where").first.evaluate(pieces_on_one_line))
    assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")


def test_many_models_open_on_what_they_share(open_report, many_models):
    page = open_report(many_models)
    shared = page.locator("#overview li", has_text="relu → gelu, in 30 models")
    expect(shared).to_be_in_viewport(ratio=1)
    expect(page.locator("main")).to_be_hidden()
    shared.get_by_text("and 26 more").click()
    shared.get_by_role("link", name="zoo/<i>27 & co.dot").press("Enter")
    expect(page.locator(".open li.current .title")).to_be_in_viewport(ratio=1)
    assert page.inner_text(".open h2") == page.locator("#crumbs button").first.inner_text() == "zoo/<i>27 & co.dot"
    page.keyboard.press("j")
    assert page.inner_text(".open h2") == "zoo/<i>28 & co.dot"
    page.click("#back")
    expect(shared).to_be_in_viewport()
    page.go_back()
    expect(page.locator(".open h2")).to_have_text("zoo/<i>28 & co.dot")
    assert page.locator("i").count() == 0


@pytest.mark.parametrize("text", ["layer 7", "7", "Layers 7 gelu"])
def test_a_number_in_the_filter_is_first_a_part_of_a_path(open_report, text):
    old, new = stack(nn.ReLU), stack(nn.ReLU)
    new.layers[2].mlp = chain(fc=nn.Linear(4, 7), act=nn.ReLU(), out=nn.Linear(7, 4))
    new.layers[7].mlp.act = nn.GELU()
    page = open_report(page_of(old, new))
    page.fill("#filter", text)
    page.keyboard.press("Enter")
    assert page.locator(".findings > li:visible").count() == 1
    assert page.inner_text("aside h3").startswith("layers.7.mlp.act")


def test_a_rule_is_found_by_its_name_and_opens_its_place(open_report, checks):
    page = open_report(checks["several"])
    page.fill("#filter", "checkpoint-break")
    rule = page.locator(".model:has-text('b.dot') .rule:visible")
    expect(rule).to_contain_text("tail.fc.weight")
    rule.click()
    assert page.inner_text("aside h3").startswith("tail.fc")


def test_a_page_without_findings_can_find_a_module(open_report):
    page = open_report(page_of(stack(nn.ReLU), stack(nn.ReLU)))
    page.keyboard.press("/")
    page.keyboard.type("layer 7 norm\n")
    assert page.inner_text("aside h3").startswith("layers.7.norm")
    page.fill("#filter", "nowhere (")
    assert page.inner_text("#no-match") == "No module matches."


def test_a_chosen_finding_and_its_box_are_both_in_view(open_report):
    is_on_top = """box => {
        const { x, y, width, height } = box.getBoundingClientRect();
        return box.contains(document.elementFromPoint(x + width / 2, y + height / 2));
    }"""
    for address in ("", "#finding=2"):
        page = open_report(address=address)
        if not address:
            page.click("text=skip connection removed")
        assert page.locator("#picture .current").first.evaluate(is_on_top)
        assert page.locator("li.current .title").evaluate(is_on_top)


def test_the_filter_yields_to_a_finding_that_back_opens(open_report):
    page = open_report(address="#finding=3")
    page.fill("#filter", "skip")
    page.keyboard.press("Enter")
    page.go_back()
    expect(page.locator("li.current .title")).to_contain_text("block added")
    expect(page.locator("li.current .title")).to_be_in_viewport()


def test_the_outputs_of_a_cache_share_a_box(open_report):
    def model(act):
        return Three(lambda m, x: (act(m.a(x)), [m.b(x) * n for n in range(2, 8)]), c=None)

    page = open_report(page_of(model(torch.relu), model(torch.tanh)))
    assert box(page, "output").count() == 2
    box(page, "6 more outputs").click()
    assert page.locator("#picture .node:not(.stretch)").count() == 6


def test_a_note_shows_a_command_as_code(open_report):
    page = open_report(graphdiff.diff(*(exported(chain(act=act()), torch.ones(2, 4)) for act in (nn.ReLU, nn.Tanh))))
    assert page.inner_text(".note code") == "diff --run" and "`" not in page.inner_text("nav")
