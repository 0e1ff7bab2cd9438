"""The manual's commands and examples run, and its reference is complete."""

import doctest
import os
import re
import runpy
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


def blocks(page, language, section=""):
    text = (ROOT / page).read_text()
    text = text.partition(f"## {section}")[2].partition("\n## ")[0] if section else text
    return re.findall(rf"^```{language}\n(.*?)^```", text, re.DOTALL | re.MULTILINE)


def follow(page, section, tmp_path):
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    script = "".join(blocks(page, "sh", section))
    done = subprocess.run(
        ["bash", "-ec", script], cwd=tmp_path, env=os.environ | {"PATH": path}, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    return done


@pytest.mark.slow
def test_the_hospitals_how_to(tmp_path):
    done, folder = follow("docs/quickstart.md", "From four", tmp_path), tmp_path / "runs/hospitals"
    assert "".join(blocks("docs/quickstart.md", "sh", "From four")).count("\n") <= 6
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
    done = follow("docs/quickstart.md", "From past", tmp_path)
    assert "--coverage 0.97" in done.stderr
    assert "declined: plant-" in done.stdout
    assert done.stdout.endswith("This pump is worn\n")
    assert 2500 < entire.statement(tmp_path / "runs/pumps/run").spent <= 3000


@pytest.mark.slow
def test_the_years_how_to(tmp_path):
    done, folder = follow("docs/operating.md", "A year", tmp_path), tmp_path / "runs/year"
    statement = entire.statement(folder / "books")
    assert (statement.periods, statement.budget, statement.due, statement.forfeited > 0) == (4, 3500, 0, True)
    assert_files_add_up_to_paid(folder / "books", folder.glob("payout-?.csv"))
    assert (folder / "payout-1-copy.csv").read_bytes() == (folder / "payout-1.csv").read_bytes()
    assert ("is left" in done.stdout, "the ledger bears each out" in done.stdout) == (True, True)


@pytest.mark.slow
def test_the_screening_page(cli):
    for command in "".join(blocks("docs/screening.md", "sh")).replace("\\\n", " ").splitlines():
        done = cli(*command.split()[1:])
        assert done.code == 0, done.err
    assert done.out.count("suspended") == 2


@pytest.mark.slow
def test_the_python_examples(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {}
    exec("".join(blocks("docs/quickstart.md", "python")), names)
    assert names["result"].metrics["mae"] < 0.2
    assert len(names["runs"]) == 4


@pytest.mark.parametrize("module", [market, mechanisms])
def test_docstring_examples(module):
    failed, tried = doctest.testmod(module)
    assert (failed, tried > 0) == (0, True)


def test_the_reference_is_complete_and_up_to_date():
    page = (ROOT / "docs/reference.md").read_text()
    assert runpy.run_path(ROOT / "docs/make_reference.py")["up_to_date"](page) == page, "Run docs/make_reference.py."
    assert [key for key in KEYS if f"`{key.rpartition('.')[2]}`" not in page] == []
    assert [name for name in entire.__all__ if f"`{name}" not in page] == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for file, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / file if file else page
        assert target.exists()
        headings = re.findall(r"^#+ (.*)", target.read_text().lower(), re.MULTILINE) if anchor else [""]
        assert anchor in [re.sub(r"[^\w -]", "", heading).replace(" ", "-") for heading in headings], (file, anchor)
