import csv
import io
import os
import shutil

import pytest
from playwright.sync_api import sync_playwright
from torch import nn

from support import blobs, train

NAMES = ["=1+1", "<b>x</b>", "[red]y[/red]", "\x1b[2Jz", "'); DROP TABLE terms;--", "$a^$", "Zoë " + "w" * 300]


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("run")
    *datasets, test = blobs([2] * 10_000 + [50])
    names = [*NAMES, *(f"é{n}" for n in range(10_000 - len(NAMES)))]
    train(
        nn.Linear(6, 3),
        dict(zip(names, datasets, strict=True)),
        folder,
        test=test,
        rounds=4,
        currency="<i>$^$",
        availability=0.9,
    )
    return folder


def test_names_stay_text_in_the_terminal_and_in_spreadsheets(cli, run):
    shown = cli("statement", run).out
    assert all(name.replace("\x1b", r"\x1b") in shown for name in NAMES)
    assert "\x1b" not in shown
    names = {row["client"] for row in csv.DictReader(io.StringIO((run / "statement.csv").read_text("utf-8-sig")))}
    assert {"'=1+1", *NAMES[1:]} <= names
    assert set(NAMES) <= {client["client"] for client in cli("statement", run, "--json").json["clients"]}


@pytest.mark.slow
@pytest.mark.parametrize("width", [1280, 360])
def test_the_report_of_ten_thousand_clients_in_a_browser(run, width):
    chromium = shutil.which("chromium") or shutil.which("chromium-browser")
    if not chromium and not os.environ.get("CI"):
        pytest.skip("Chromium is not installed")
    assert (run / "report.html").stat().st_size < 1_000_000
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium, args=["--disable-quic"])
        page, fetched = browser.new_page(viewport={"width": width, "height": 800}, offline=True), []
        page.on("request", lambda request: fetched.append(request.url))
        page.goto((run / "report.html").as_uri())
        assert [url for url in fetched if not url.startswith("data:")] == [page.url]
        assert page.locator(".card span:first-child").all_inner_texts() == ["Test accuracy", "Spent", "Audit"]
        assert page.locator(".card").last.bounding_box()["y"] < 700
        assert page.evaluate("[...document.images].map(image => image.naturalWidth > 0 && !!image.alt)") == [True] * 8
        assert page.evaluate("document.documentElement.scrollWidth") <= width
        assert page.locator("b, i, script").count() == 0
        assert "<b>x</b>" in page.locator("td").all_text_contents()
    assert len(list((run / "figures").glob("*.svg"))) == 8
