"""An auditor's signed finding decides a ruling, once, and only on the work that it covers."""

import json
from pathlib import Path

import pytest

from entire.ledger.keys import signing_key
from hospitals import patients


@pytest.fixture
def audit(programme, cli):
    for name in ("auditor", "forger"):
        signing_key(Path(name), None)
    programme.changes = {
        "screening__spot_checks": 1,
        "screening__auditor_key": Path("auditor/operator.pub").read_text().strip(),
    }
    programme.gather().serve()

    def replay(name, out, signer="auditor", *options):
        assert cli("spot-check", "run", name, "--out", "work", "--force", *options).code == 0
        return cli("replay", "work", "--data", f"{name}.csv", "--key", f"{signer}/private/signing-key", "--out", out)

    return replay


def test_a_match_releases_and_a_mismatch_forfeits(programme, audit, cli):
    patients(80, 9).to_csv("b.csv", index=False)
    assert (audit("a", "a.finding").code, audit("b", "b.finding").code) == (0, 1)
    slip = cli(
        "replay", "work", "--data", "a.csv", "--home", "a", "--key", "auditor/private/signing-key", "--out", "slip"
    )
    assert (slip.code, "not the work of the partner" in slip.err) == (2, True)
    assert "overrule" in cli("rule", "run", "b", "--finding", "b.finding", "--release").err
    decisions = [cli("rule", "run", name, "--finding", f"{name}.finding", "--json").json["decision"] for name in "ab"]
    assert (decisions, programme.column("earned")) == (["release", "forfeit"], {"a": 30, "b": 0})
    assert programme.column("state")["b"] == "suspended"


def test_a_forged_borrowed_outdated_or_reused_finding_is_refused(programme, audit, cli):
    def refusal(name, file, *options):
        done = cli("rule", "run", name, "--finding", file, *options)
        assert done.code == 2
        return done.err

    audit("a", "true")
    audit("a", "forged", "forger")
    Path("edited").write_text(json.dumps(json.loads(Path("true").read_text()) | {"match": False}))
    assert "was altered" in refusal("a", "edited")
    assert "the auditor's key is" in refusal("a", "forged", "--key", "forger/operator.pub")
    assert "another client's" in refusal("b", "true")
    programme.serve(period__number=2, period__top_up=60)
    assert "covers period 1" in refusal("a", "true", "--period", 2)
    assert programme.column("held") == {"a": 60, "b": 60}
    assert cli("rule", "run", "a", "--finding", "true").code == 0
    assert "used already" in refusal("a", "true")
    audit("b", "late", "auditor", "--period", 1)
    cli("rule", "run", "b", "--release")
    assert "not on the work" in refusal("b", "late")
    assert programme.column("held") == {"a": 30, "b": 30}
