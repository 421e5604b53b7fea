import zlib
from functools import cache

import pytest
from helpers import NEW, OLD

import graphdiff

DESKTOP, PHONE = {"width": 1200, "height": 700}, {"width": 390, "height": 760}


@cache
def resnet_page():
    return graphdiff.diff(OLD, NEW).render("html")


@pytest.fixture(params=[DESKTOP, PHONE], ids=["desktop", "phone"])
def at_each_width(request, page):
    page.set_viewport_size(request.param)


@pytest.fixture
def open_report(page, tmp_path):
    """Opens a diff or a page's text, and fails the test if the page makes a request or complains."""
    problems = []
    page.set_default_timeout(10_000)
    page.on("request", lambda request: request.url.startswith(("file:", "data:")) or problems.append(request.url))
    page.on("pageerror", lambda error: problems.append(error))
    page.on("console", lambda message: problems.append(message.text))

    def show(result=None, address=""):
        text = resnet_page() if result is None else result if isinstance(result, str) else result.render("html")
        file = tmp_path / f"{zlib.crc32((text + address).encode())}.html"  # another file, so that it loads afresh
        file.write_text(text, encoding="utf-8")
        page.goto(file.as_uri() + address)
        return page

    yield show
    assert problems == []
