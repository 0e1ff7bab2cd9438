"""Whole journeys in Chromium, on real processes. With ENTIRE_SCREENSHOTS=DIR, every page is also saved as pictures."""

import csv
import os
import re
import shutil
import signal
import subprocess
import sys
from decimal import Decimal
from pathlib import Path

import psutil
import pytest
from axe_playwright_python.sync_playwright import Axe
from playwright.sync_api import expect, sync_playwright

import entire
from entire.config.loading import load_config
from entire.console.jobs import Job
from hospitals import patients
from local_partners import free_port

pytestmark = pytest.mark.slow
HOSTILE = "<img src=x onerror=alert(1)>&amp;"
OWN = ("http://127.0.0.1:", "data:", "file:")
expect.set_options(timeout=180_000)


class Person:
    """Someone with a console and a browser of her own. Any script error or request to elsewhere is a fault."""

    def __init__(self, browser, path, faults):
        self.path, self.page = path, browser.new_context(viewport={"width": 1280, "height": 800}).new_page()
        self.page.set_default_timeout(180_000)
        self.page.on("pageerror", lambda error: faults.append(error))
        self.page.on("dialog", lambda dialog: faults.append(dialog.message))
        self.page.on("console", lambda line: re.search("Policy|integrity", line.text) and faults.append(line.text))
        self.page.on("request", lambda sent: sent.url.startswith(OWN) or faults.append(sent.url))
        self.start()

    def start(self):
        command = [sys.executable, "-m", "entire", "console", self.path]
        usual = signal.signal(signal.SIGHUP, signal.SIG_DFL)  # Under nohup, the console would ignore it too.
        self.process = subprocess.Popen(command, stdout=subprocess.PIPE, text=True, start_new_session=True)
        signal.signal(signal.SIGHUP, usual)
        self.link = None

    def open(self):
        self.link = self.link or next(line.strip() for line in self.process.stdout if "token=" in line)
        self.page.goto(f"data:text/html,<a href={self.link}>link</a>")  # As a terminal in a web page shows it.
        self.page.get_by_role("link").click()
        self.page.locator("main").wait_for()
        return self

    def close(self):
        """As closing its terminal would."""
        if self.process.poll() is None:
            os.killpg(self.process.pid, signal.SIGHUP)
            self.process.communicate()

    def press(self, name):
        self.page.get_by_role("button", name=name).or_(self.page.get_by_role("link", name=name)).first.click()
        self.page.wait_for_load_state()

    def fill(self, values):
        for label, value in values.items():
            self.page.get_by_label(label, exact=True).fill(str(value))

    def download(self, name, to):
        with self.page.expect_download() as download:
            self.press(name)
        download.value.save_as(to)
        return Path(to)

    def sees(self, text):
        expect(self.page.locator("main")).to_contain_text(text)

    def looks_at(self, name, *, in_the_dark=False):
        """The page has no serious fault by axe-core, and fits a phone."""
        page, folder = self.page, os.environ.get("ENTIRE_SCREENSHOTS")
        page.wait_for_function("() => [...document.images].every(image => image.naturalWidth > 0)")
        for scheme, width in [("light", 1280), ("light", 360), *[("dark", 1280)] * bool(in_the_dark or folder)]:
            page.emulate_media(color_scheme=scheme)
            page.set_viewport_size({"width": width, "height": 800})
            assert page.evaluate("document.documentElement.scrollWidth") <= width, name
            if width > 360:
                if not page.evaluate("'axe' in window"):
                    page.evaluate(Axe().axe_script)
                found = page.evaluate("axe.run({resultTypes: ['violations']})")["violations"]
                assert [(one["id"], one["nodes"][0]["html"]) for one in found] == [], name
            if folder:
                page.screenshot(path=Path(folder, f"{name}-{scheme}-{width}.png"), full_page=True)
        page.emulate_media(color_scheme="light")
        page.set_viewport_size({"width": 1280, "height": 800})


@pytest.fixture
def person(tmp_path, monkeypatch):
    chromium = shutil.which("chromium") or shutil.which("chromium-browser")
    if not chromium and not os.environ.get("CI"):
        pytest.skip("Chromium is not installed")
    monkeypatch.chdir(tmp_path)
    people, faults = [], []
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium, args=["--disable-quic"])
        yield lambda path: people.append(Person(browser, path, faults)) or people[-1]
    for one in people:
        one.close()
    for note in tmp_path.rglob("console/*.log"):
        if (job := Job(note.parents[1], note.stem)).is_running:
            psutil.Process(job.process.pid).kill()
    assert faults == []


def test_from_a_table_to_a_simulated_result(person):
    patients(600, 0).to_csv("patients.csv", index=False)
    patients(20, 1).drop(columns="grade").to_csv("new.csv", index=False)
    ada = person("study").open()
    page = ada.page
    assert "token" not in page.url
    ada.looks_at("welcome")
    ada.press("Set up a programme")
    page.get_by_label("Upload tables").set_input_files("patients.csv")
    ada.looks_at("tables")
    ada.press("Read the tables")

    page.get_by_label("Column to predict").select_option("grade")
    ada.sees("How the columns were read")
    page.get_by_text("More options").click()
    ada.fill({"Yes above": 0, "Codes for a gap": -9})
    ada.sees("1 is above 0")
    ada.looks_at("columns")
    ada.press("Save and go on")

    ada.fill({"Budget": "9,000", "Currency": "EUR", "What partners' work costs them": "150 250 400", "Rounds": 12})
    expect(page.get_by_label("Budget")).to_have_accessible_description(re.compile("without commas"))
    ada.looks_at("budget-wrong", in_the_dark=True)
    ada.fill({"Budget": 6000})
    ada.sees("of 6,000.00 EUR")
    ada.sees("Forecast accuracy")
    menu, forecast = page.locator("table").first.inner_text(), page.locator(".card").first.inner_text()
    page.route("**/budget", lambda _: None)  # No preview is answered, so each keystroke cancels one.
    for digits in (9, 90):
        with page.expect_request("**/budget"):
            ada.fill({"Budget": digits})
    assert page.get_by_text("The console does not answer").is_hidden()
    page.unroute("**/budget")
    ada.fill({"Budget": 9000})
    ada.sees("of 9,000.00 EUR")
    assert page.locator("table").first.inner_text() != menu
    assert page.locator(".card").first.inner_text() != forecast
    assert "budget" not in Path("study/entire.toml").read_text()
    ada.looks_at("budget")
    page.get_by_label("Budget", exact=True).press("Enter")

    ada.sees("A simulation trains")
    with Path("study/entire.toml").open("a") as file:
        file.write("\n[population]\ncheats = { zero = 0.25 }\n")
    page.get_by_role("button", name="Run a simulation").dblclick()
    ada.sees("Period 1 has ended")
    ada.looks_at("overview", in_the_dark=True)
    assert [path.name for path in Path("study").glob("trial*")] == ["trial-1"]
    statement = entire.statement("study/trial-1")
    assert 0 < statement.spent <= statement.budget == 9000
    ada.sees(f"{statement.spent:,} EUR")
    ada.press("Review held pay")
    ada.press(cheat := next(one.client for one in statement.clients if one.held))
    ada.looks_at("ruling")
    page.get_by_label("Release").focus()
    for key in ("ArrowDown", "Tab", *"zeros", "Tab", "Enter"):
        page.keyboard.press(key)
    ada.press(f"Forfeit {statement.held:,} EUR")
    ada.sees(f"{cheat} forfeits")
    ada.press("Partners")
    ada.press(cheat)
    ada.sees("Ruling to forfeit for period 1: zeros")
    ada.looks_at("partner")
    ada.press("Results")
    ada.looks_at("results")
    assert (
        ada.download("model.safetensors", "model").read_bytes() == Path("study/trial-1/model.safetensors").read_bytes()
    )
    page.get_by_label("A table of new rows").set_input_files("new.csv")
    ada.press("Predict")
    rows = list(csv.DictReader(ada.download("Download the predictions", "out.csv").read_text().splitlines()))
    assert [int(row["prediction"]) for row in rows] == entire.load("study/trial-1").predict("new.csv")[
        "prediction"
    ].tolist()
    ada.press("Trials")
    ada.looks_at("trials")
    page.goto(Path("study/trial-1/report.html").resolve().as_uri())
    ada.looks_at("report", in_the_dark=True)
    config = load_config(Path("study/entire.toml"))
    assert (config.market.costs, config.contracts.currency_decimals, config.data.missing) == ([150, 250, 400], 2, [-9])


def test_from_invitations_to_a_payout(person):
    Path("study").mkdir()
    Path("study/entire.toml").write_text(
        'market = { clients = 2, costs = [150, 300], costs_per = "round" }\n'
        'contracts = { budget = 2400, currency = "EUR", currency_decimals = 2 }\n'
        'data = { label = "grade", label_threshold = 0, missing = [-9] }\n'
        "training.rounds = 4\n"
    )
    ada, north = person("study"), person("north")
    ada.open().press("5. Start")
    ada.fill({"Address": f"127.0.0.1:{free_port()}"})
    ada.looks_at("start")
    ada.press("Go on to invite partners")
    for name, file in {"north": "north.json", HOSTILE: "south.json"}.items():
        ada.fill({"Partner's name": name, "Rows that you vouch for (optional)": 300})
        ada.press("Make the invitation")
        ada.download("Download the invitation", file)
        expect(ada.page.locator("h1")).to_have_text(name)
        if name == HOSTILE:
            ada.looks_at("invitation")
        ada.press("Back to all partners")
    south = person("south.json")
    ada.press("Decisions")
    ada.press("Start the server")
    ada.sees("2,400.00 EUR")
    ada.press("Start the server")
    ada.sees("The server is running")
    ada.close()
    expect(ada.page.get_by_text("The console does not answer")).to_be_visible()

    north.open().page.get_by_label("The invitation").set_input_files("north.json")
    north.press("Open the invitation")
    for seed, partner in enumerate([north, south.open()]):
        patients(200, seed).to_csv("own.csv", index=False)
        partner.page.get_by_label("Upload a table").set_input_files("own.csv")
        partner.fill({"What a round costs you (EUR)": 150})
        if partner is north:
            north.looks_at("join")
        partner.press("Check it")
        partner.sees("What leaves this machine")
        if partner is north:
            north.looks_at("approve")
            assert not Path("north/node.key").exists()
        partner.press("Approve")
    south.sees(HOSTILE)
    south.close()
    north.sees("The period is over")

    ada.start()
    ada.open().sees("Period 1 has ended")
    ada.looks_at("programme")
    ada.press("Partners")
    expect(ada.page.get_by_role("link", name=HOSTILE)).to_be_visible()
    ada.looks_at("partners", in_the_dark=True)
    ada.press("Decisions")
    tab = ada.page.context.new_page()
    tab.goto(ada.page.url)
    tab.get_by_role("button", name="Review the payout").click()
    ada.press("Review the payout")
    ada.looks_at("payout")
    ada.page.get_by_role("button", name="Record a payout of 2,400.00 EUR").dblclick()
    ada.sees("Payout 1 of 2,400.00 EUR is recorded")
    ada.page.reload()
    tab.get_by_role("button", name="Record a payout").click()
    expect(tab.locator("main")).to_contain_text("Nothing was done")
    tab.close()
    ada.sees("The latest receipt has not reached")
    ada.looks_at("decisions")
    rows = csv.DictReader(ada.download("payout-1.csv", "payout.csv").read_text().splitlines())
    assert {row["name"]: Decimal(row["amount"]) for row in rows} == {"north": 1200, HOSTILE: 1200}
    assert (entire.statement("study/run").paid, len(list(Path("study/run/payouts").iterdir()))) == (2400, 1)

    ada.press("Send the receipts")
    ada.press("Send them")
    expect(north.page.locator(".card", has_text="Paid to you")).to_contain_text("1,200.00 EUR")
    north.looks_at("home")
    for page, text in {"Receipts": "Verified", "Model": "Your gain", "Sent": "A round's work"}.items():
        north.press(page)
        north.sees(text)
        north.looks_at(page.lower())
    north.press("Your answer to the survey")
    north.sees("blood pressure")
    assert entire.verify("study/run", receipts="north/receipts.jsonl").paid == 1200
    north.press("Overview")
    north.press("Shut the node down")
    north.press("Shut it down")
    north.sees("Your node is not running")
