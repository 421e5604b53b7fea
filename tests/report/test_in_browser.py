"""The HTML page and the Mermaid picture, in headless Chromium."""

import re
from functools import cache

import pytest
import torch
from decoder import by_hand, decoder, fused
from helpers import NEW, OLD, ROOT, compare, linear, missing, run, written
from repo import AFTER
from samples import hostile_diff, many_edits_diff, residual_stack
from toys import Three, snap

import graphdiff


@cache
def lost_mask():
    return graphdiff.diff(decoder(by_hand), decoder(fused()))


def test_a_click_goes_to_the_finding_and_a_box_shows_its_facts(open_report):
    page = open_report()
    page.click("text=becomes 64→10")
    node = page.locator("svg .node.current").first
    box = node.bounding_box()
    assert box["x"] > 400 and 0 < box["y"] < 700
    node.click()
    facts = page.inner_text("aside section:visible")
    assert "(100, 64)" in facts and "(10, 64)" in facts


def test_pan_and_zoom(open_report):
    page = open_report()
    before = page.locator("#picture svg").bounding_box()
    page.mouse.move(800, 400)
    page.mouse.down()
    page.mouse.move(750, 350)
    page.mouse.up()
    assert page.locator("#picture svg").bounding_box()["x"] == pytest.approx(before["x"] - 50, abs=1)
    page.keyboard.press("+")
    assert page.locator("#picture svg").bounding_box()["width"] == pytest.approx(before["width"] * 1.25, abs=1)
    page.keyboard.press("0")
    fitted = page.locator("#picture svg").bounding_box()
    assert fitted["y"] >= 0 and fitted["y"] + fitted["height"] <= 700


def test_filter_and_keyboard(open_report):
    page = open_report()
    page.keyboard.press("/")
    page.keyboard.type("skip")
    assert page.locator(".findings > li:visible").count() == 1
    page.keyboard.press("Enter")
    assert "skip connection removed" in page.inner_text("li.current")
    page.fill("#filter", "")
    page.keyboard.press("Escape")
    page.keyboard.press("j")
    assert "block added" in page.inner_text("li.current")


def test_light_and_dark(open_report):
    page = open_report()

    def paper():
        return page.evaluate("getComputedStyle(document.body).backgroundColor")

    light = paper()
    page.emulate_media(color_scheme="dark")
    assert paper() != light
    page.click("#theme")
    assert paper() == light


def test_names_stay_text_in_the_page(open_report):
    page = open_report(hostile_diff())
    assert "<script>window.hit=1</script>" in page.inner_text("nav")
    assert (page.locator("script").count(), page.locator("img").count()) == (2, 0)


def test_modules_open_and_close_by_mouse_and_by_address(open_report):
    page = open_report()
    page.locator("#picture svg").get_by_role("button", name="layer3").click()
    assert page.locator("#crumbs button").all_inner_texts() == ["model", "layer3"]
    assert page.locator("svg .node.added").count() == 1
    page.locator("#picture svg").get_by_role("button", name="from layer2").click()
    assert page.evaluate("location.hash") == "#module=layer2"
    assert "1 changed inside" in page.text_content("svg .module.changed")
    page.goto(page.url.replace("layer2", "layer1.0.conv1"))
    assert "layer1.0.conv1" in page.inner_text("aside")
    page.locator("#crumbs").get_by_role("button", name="model").click()
    assert page.locator("#outline [aria-expanded=true]").count() > 1
    page.get_by_role("button", name="Contents of model").click()
    assert page.locator("#outline .part").count() == 1
    page.goto(page.url.partition("#")[0] + "#finding=2")
    assert "skip connection" in page.inner_text("li.current")
    page.locator("svg .node.removed").click()
    assert "line in the old file" in page.inner_text("aside")
    page.get_by_role("list", name="Findings here").get_by_role("button").click()
    assert page.evaluate("location.hash") == "#finding=2&place=1"


@pytest.mark.parametrize("scheme", ["light", "dark"])
def test_places_and_results_by_keyboard_alone(open_report, page, scheme):
    page.emulate_media(color_scheme=scheme)
    open_report(lost_mask())
    page.keyboard.press("j")
    assert page.inner_text("aside h3") == "blocks.0.attn results first differ here"
    assert "same results" in page.inner_text("#outline")
    page.keyboard.press("n")
    assert page.get_by_role("combobox", name="Place").input_value() == "2 of 2: blocks.1.attn"
    page.keyboard.press("u")
    while page.evaluate("!document.activeElement.matches('svg .module.changed')"):
        page.keyboard.press("Tab")
    page.keyboard.press("Enter")
    assert all(text in page.inner_text("aside") for text in ("blocks.1.attn", "Attention", "FLOPs"))


def test_the_filter_knows_every_module_of_a_finding_and_whole_numbers(open_report):
    def model(widened):
        x, width = None, 8
        for n in range(130):
            x, width = linear(f"layer.{n}.fc", x, width, widened.get(n, 8)), widened.get(n, 8)
        return written(x)

    page = open_report(compare(model({}), model({1: 9} | dict.fromkeys(range(10, 128, 2), 12))))
    for word, shown in ("layer.1", "8 → 9"), ("layer.120", "8 → 12"):
        page.fill("#filter", word)
        (text,) = page.locator(".findings > li:visible").all_inner_texts()
        assert shown in text
    page.locator("svg .module.changed").first.click()
    assert page.locator("svg .node").count() > 2


def test_the_facts_stress_only_what_differs(open_report):
    old, new = (Three(lambda m, x, mix=mix: m.b(mix(x, m.a(x)))) for mix in (lambda x, y: y - x, lambda x, y: x - y))
    new.b.requires_grad_(False)
    page, stressed = open_report(graphdiff.diff(snap(old), snap(new))), []
    for box in page.locator("svg .node.changed").all():
        box.click()
        stressed.append(page.locator("aside .differs th").all_inner_texts())
    assert stressed == [["reads"], ["parameter 1", "parameter 2"]]


def test_another_dtype_is_stressed(open_report):
    page = open_report(graphdiff.diff(snap(Three()), snap(Three().double(), torch.ones(2, 4).double())))
    page.locator("#picture svg").get_by_role("button", name="linear").first.click()
    assert page.locator("aside .differs td").all_inner_texts()[:2] == [
        "a.weight (4, 4) float32",
        "a.weight (4, 4) float64",
    ]


def test_the_way_to_where_results_first_differ(open_report):
    page = open_report(lost_mask())
    assert page.text_content("svg .inside .badge title") == "results first differ inside"
    page.get_by_role("button", name="Go to where results first differ").click()
    assert page.evaluate("location.hash") == "#module=blocks.0.attn"
    page.keyboard.press("u")
    assert page.locator("svg .diverges").get_attribute("aria-label").startswith("~ attn")
    assert "norm" in page.locator("#picture .agrees").first.get_attribute("aria-label")


def test_a_differing_module_is_marked_where_the_whole_cannot_be_compared(open_report):
    page = open_report(graphdiff.diff(decoder(by_hand), decoder(fused(), words=40)))
    page.get_by_role("button", name="Go to where results differ").click()
    assert page.inner_text("aside h3") == "blocks.0.attn results differ here"


def test_a_default_has_its_value_and_a_place_its_path(open_report):
    page = open_report(graphdiff.diff(decoder(fused(is_causal=True)), decoder(fused())))
    assert page.locator("#outline .part b").all_inner_texts()[-2].endswith("×2")
    page.keyboard.press("j")
    assert page.locator("aside .differs td").all_inner_texts() == ["True", "False"]
    assert page.get_by_role("combobox", name="Place").input_value().startswith("1 of 2: blocks.0.attn › ")


def test_unnamed_blocks_open_and_show_their_changes(open_report):
    page = open_report(compare(residual_stack(12), residual_stack(12, edited=4)))
    assert page.locator("#outline .part b").all_inner_texts()[1:] == [
        "block 1 … block 4 ×4",
        "block 5",
        "block 6 … block 12 ×7",
    ]
    page.locator("svg .module.changed").click()
    assert page.locator("svg .node.changed").all_text_contents() == ["~ relu → gelu"]


def test_every_control_has_a_role_and_a_name(open_report):
    page = open_report(lost_mask())
    page.keyboard.press("j")
    tree = page.context.new_cdp_session(page).send("Accessibility.getFullAXTree")["nodes"]
    controls = [
        (node["role"]["value"], node["name"]["value"])
        for node in tree
        if any(fact["name"] == "focusable" for fact in node.get("properties", ()))
    ]
    assert {"button", "searchbox", "combobox"} <= {role for role, _ in controls}
    assert [control for control in controls if control[0] == "generic" or not control[1]] == []


@pytest.mark.parametrize("scheme", ["light", "dark"])
def test_a_check_of_several_models_by_keyboard_alone(repo, page, scheme):
    repo.commit({"gone.dot": residual_stack(3)})
    repo.write({"model.dot": AFTER, "gone.dot": None})
    repo.run("check", "-o", "report.html")
    page.emulate_media(color_scheme=scheme)
    page.goto((repo.path / "report.html").as_uri())
    assert page.inner_text("h1").startswith("Failed") and "The model was deleted" in page.inner_text("nav")
    for _ in range(page.locator(".findings > li").count()):
        page.keyboard.press("j")
    assert "#model=gone.dot&finding=1" in page.evaluate("location.hash")
    page.reload()
    assert page.locator("svg .node.removed").count() == page.locator("svg .node").count() == 3
    page.keyboard.press("k")
    assert page.inner_text("#crumbs").startswith("model.dot")
    page.get_by_role("group", name="Changed models").get_by_role("button", name="gone.dot").press("Enter")
    assert page.inner_text("#crumbs") == "gone.dot"


def test_a_narrow_window_frames_the_picture_again(open_report):
    page = open_report()
    page.set_viewport_size({"width": 390, "height": 800})
    page.wait_for_timeout(100)
    box = page.locator("svg .module").first.bounding_box()
    assert 0 <= box["x"] < box["x"] + box["width"] <= 390 and box["height"] > 30


def test_one_model_is_opened_as_a_page(page, tmp_path):
    done = run("show", NEW, "--open", BROWSER="echo", TMPDIR=str(tmp_path))
    page.goto(done.stdout.strip())
    assert "249K trainable parameters" in page.inner_text("h1")
    assert (page.locator("svg .module").count(), page.locator("svg .changed").count()) == (4, 0)


def test_a_comment_draws_the_attention_with_its_neighbours():
    picture = lost_mask().render("markdown").partition("```mermaid")[2]
    assert all(text in picture for text in ("softmax", "attention", "from blocks.0.norm"))


def test_a_notebook_gets_a_working_page(page):
    page.set_content(graphdiff.diff(OLD, NEW)._repr_html_())
    frame = page.frame_locator("iframe")
    frame.locator("text=skip connection removed").first.click()
    assert "layer2.1" in frame.locator("li.current").inner_text()


@pytest.mark.parametrize(
    "make",
    [
        lambda: graphdiff.diff(OLD, NEW),
        lambda: graphdiff.diff(decoder(), decoder(fused())),
        hostile_diff,
        many_edits_diff,
    ],
)
def test_real_mermaid_draws_the_picture(page, make):
    script = ROOT / "tests/mermaid/node_modules/mermaid/dist/mermaid.min.js"
    if not script.exists():
        missing("Mermaid")
    source = re.search(r"(?s)```mermaid\n(.*?)\n```", make().render("markdown"))[1]
    page.add_script_tag(path=script)
    page.evaluate("async source => document.body.innerHTML = (await mermaid.render('g', source)).svg", source)
    assert page.locator("g.node").count() == source.count(":::")
    assert page.locator("img, svg script").count() == 0
    assert make is not hostile_diff or "<img src=x" in page.text_content("svg")
