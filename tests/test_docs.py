"""The manual's commands and examples run, and its reference is complete."""

import doctest
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import entire
from entire.config.schema import KEYS
from entire.contracts import market, mechanisms
from programmes import assert_files_add_up_to_paid

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *(ROOT / "docs").glob("*.md")]


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", (ROOT / page).read_text(), re.DOTALL | re.MULTILINE)


def follow(page, tmp_path):
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    script = "".join(blocks(page, "sh"))
    done = subprocess.run(
        ["bash", "-ec", script], cwd=tmp_path, env=os.environ | {"PATH": path}, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    return done


@pytest.mark.slow
def test_the_hospitals_how_to(tmp_path):
    done, folder = follow("docs/hospitals.md", tmp_path), tmp_path / "runs/hospitals"
    assert "".join(blocks("docs/hospitals.md", "sh")).count("\n") <= 6
    assert ("How the columns were read" in done.stdout, "Warning" in done.stderr) == (True, False)
    assert "peak_pulse" in (folder / "offer.html").read_text()
    statement = entire.statement(folder / "run")
    assert [(one.client, one.earned > 0, one.held) for one in statement.clients] == [
        (name, True, 0) for name in ("east", "north", "south", "west")
    ]
    assert (folder / "run/client-scores.csv").read_text().count("\n") == 5
    assert (folder / "predictions.csv").read_text().splitlines()[0].endswith("prediction,probability_0,probability_1")


@pytest.mark.slow
def test_the_tutorial(tmp_path):
    done = follow("docs/tutorial.md", tmp_path)
    assert "--coverage 0.97" in done.stderr
    assert "declined: plant-" in done.stdout
    assert done.stdout.endswith("This pump is worn\n")
    assert 2500 < entire.statement(tmp_path / "runs/pumps/run").spent <= 3000


@pytest.mark.slow
def test_the_years_how_to(tmp_path):
    done, folder = follow("docs/year.md", tmp_path), tmp_path / "runs/year"
    statement = entire.statement(folder / "books")
    assert (statement.periods, statement.budget, statement.due, statement.forfeited > 0) == (4, 3500, 0, True)
    assert_files_add_up_to_paid(folder / "books", folder.glob("payout-?.csv"))
    assert (folder / "payout-1-copy.csv").read_bytes() == (folder / "payout-1.csv").read_bytes()
    assert ("is left" in done.stdout, "the ledger bears each out" in done.stdout) == (True, True)


def test_the_screening_page(cli):
    for command in "".join(blocks("docs/screening.md", "sh")).replace("\\\n", " ").splitlines():
        done = cli(*command.split()[1:])
        assert done.code == 0, done.err
    assert done.out.count("suspended") == 2


def test_the_python_page(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {}
    exec("".join(blocks("docs/python.md", "python")), names)
    assert names["result"].metrics["mae"] < 0.2


@pytest.mark.parametrize("module", [market, mechanisms])
def test_docstring_examples(module):
    failed, tried = doctest.testmod(module)
    assert (failed, tried > 0) == (0, True)


def test_every_setting_and_public_name_is_in_the_reference():
    settings, python = ((ROOT / "docs" / page).read_text() for page in ("configuration.md", "python.md"))
    assert [key for key in KEYS if f"`{key.rpartition('.')[2]}`" not in settings] == []
    assert [name for name in entire.__all__ if f"`{name}" not in python] == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for file, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / file if file else page
        assert target.exists()
        headings = re.findall(r"^#+ (.*)", target.read_text().lower(), re.MULTILINE) if anchor else [""]
        assert anchor in [re.sub(r"[^\w -]", "", heading).replace(" ", "-") for heading in headings], (file, anchor)
