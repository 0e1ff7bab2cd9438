"""The console in this process, used as a browser without scripts would. The commands that it starts are only noted."""

import html
import re
import shutil
from pathlib import Path

import pandas as pd
import pytest
from starlette.testclient import TestClient

import entire
from entire.console.app import console_app
from entire.console.workspace import Workspace
from hospitals import patients

ORIGIN = "http://127.0.0.1:8000"
HOSTILE = '<script>alert("x")</script>&name=/../'


class Shown:
    """A response. `words` is its text as a reader sees it."""

    def __init__(self, console, response):
        self.console, self.response, self.status, self.html = console, response, response.status_code, response.text
        self.url = response.url.raw_path.decode()
        self.words = " ".join(html.unescape(re.sub(r"<[^>]*>", " ", self.html)).split())

    def __contains__(self, text):
        return text in self.words

    def __repr__(self):
        return f"{self.status} {self.url}: {self.words}"

    def send(self, form, fields=(), **files):
        sent = {"form": form, **dict(fields)}
        return Shown(self.console, self.console.client.post(self.url, data=sent, files=files or None))

    def confirm(self, **fields):
        assert self.url.startswith("/confirm"), self
        return self.send("yes", fields)

    def follow(self, text):
        links = {
            html.unescape(words): href
            for href, words in re.findall(r'<a[^>]* href="([^"]*)"[^>]*>(.*?)</a>', self.html)
        }
        return self.console.get(html.unescape(links[text]))

    def field(self, name):
        """What it holds, and the error beside it."""
        found = re.search(rf'name="{name}"(?: value="([^"]*)")?.*?class="error"[^>]*>(.*?)</p>', self.html, re.DOTALL)
        return html.unescape(found[1] or ""), html.unescape(found[2])


class Console:
    def __init__(self, path):
        self.app = console_app(Workspace.at(Path(path)), "secret")
        self.client = TestClient(self.app, ORIGIN, headers={"origin": ORIGIN}, cookies={"entire": "secret"})

    def get(self, url="/"):
        return Shown(self, self.client.get(url))


@pytest.fixture
def started(monkeypatch):
    commands = []

    def start(job, *arguments):
        commands.append(list(map(str, arguments)))
        (job.folder / "console").mkdir(parents=True, exist_ok=True)
        (job.folder / f"console/{job.name}.json").write_text(f"[{2**30 + len(commands)}, 0]")

    monkeypatch.setattr("entire.console.jobs.Job.start", start)
    return commands


@pytest.fixture
def console(started, cli):
    return Console


@pytest.fixture(scope="session")
def simulated(tmp_path_factory):
    """Three sites, all of whose pay a spot check has released, but for the one that faked its work."""
    folder = tmp_path_factory.mktemp("simulated")
    sites = [patients(60, seed).assign(site=name) for seed, name in enumerate([HOSTILE, "east", "west"])]
    pd.concat(sites).to_csv(folder / "sites.csv", index=False)
    settings = {
        "market": {"costs": [10], "costs_per": "round"},
        "contracts": {"budget": 100, "currency": "EUR", "currency_decimals": 2},
        "data": {"file": str(folder / "sites.csv"), "label": "grade", "label_threshold": 0, "client": "site"},
        "population": {"cheats": {"zero": 0.34}},
        "screening": {"spot_checks": 1},
        "training": {"rounds": 3, "workers": 1},
    }
    with pytest.MonkeyPatch.context() as patch, pytest.warns(UserWarning):
        patch.setattr("entire.reporting.page.render", lambda chart: b"<svg/>")
        patch.setattr("entire.server.recipes.MOST_ROUNDS_ALONE", 3)
        entire.run(settings, out=folder / "run", set={"data.missing": [-9]})
    return folder / "run"


@pytest.fixture
def run(simulated, console):
    shutil.copytree(simulated, "run")
    return console("run")
