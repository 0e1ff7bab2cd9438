"""Run folders written by released versions must open, whole, for good."""

import json
import sqlite3
import zipfile
from contextlib import closing
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file

from entire.store.ledger import FORMAT_VERSION

FIXTURES = Path(__file__).parents[1] / "fixtures"


def unpack(version):
    """Each archive has one run, `finished` and also `interrupted` midway, and its `statement.json`."""
    with zipfile.ZipFile(FIXTURES / f"format-{version}.zip") as archive:
        archive.extractall()
    return json.loads(Path("statement.json").read_text())


def holds(document, expected):
    """Later releases may add fields."""
    if isinstance(expected, dict):
        return all(holds(document[key], value) for key, value in expected.items())
    if isinstance(expected, list):
        return len(document) == len(expected) and all(map(holds, document, expected))
    return document == expected


@pytest.mark.parametrize("version", range(1, FORMAT_VERSION + 1))
def test_stored_runs_open_and_resume(cli, version):
    expected, model = unpack(version), load_file("finished/model.safetensors")
    assert holds(cli("statement", "finished", "--json").json, expected)
    assert 0 < cli("statement", "interrupted", "--json").json["rounds_completed"] < expected["rounds_completed"]
    for folder in ("interrupted", "finished"):
        assert cli("resume", folder).code == 0
        assert holds(cli("statement", folder, "--json").json, expected)
        torch.testing.assert_close(load_file(f"{folder}/model.safetensors"), model, atol=1e-4, rtol=0)


def test_a_newer_a_damaged_and_an_absent_ledger_are_told_apart(cli):
    unpack(1)
    with closing(sqlite3.connect("finished/ledger.sqlite")) as ledger:
        ledger.execute("PRAGMA user_version = 999")
    Path("interrupted/ledger.sqlite").write_bytes(Path("interrupted/ledger.sqlite").read_bytes()[:50_000])
    for folder, cause in (("finished", "Upgrade entire"), ("interrupted", "damaged"), ("absent", "holds no run")):
        for command in ("statement", "resume"):
            done = cli(command, folder)
            assert (done.code, cause in done.err) == (2, True)
