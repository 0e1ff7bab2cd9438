"""Signed receipts, from the real handlers of nodes on a grid in this process."""

import base64
import json
import shutil
import zipfile
from pathlib import Path

import pytest
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

import entire
from programmes import interrupt_after

BUDGET = "contracts.budget = 6\n"
SECOND = BUDGET + "period = { number = 2, top_up = 6 }\n"


def write_key(path):
    key, forms = Ed25519PrivateKey.generate(), serialization
    path.write_bytes(key.private_bytes(forms.Encoding.PEM, forms.PrivateFormat.PKCS8, forms.NoEncryption()))
    public = key.public_key().public_bytes(forms.Encoding.OpenSSH, forms.PublicFormat.OpenSSH)
    path.with_suffix(".pub").write_bytes(public)
    return path.with_suffix(".pub")


def by_name(result):
    return {account.name: account for account in result.statement.clients}


def test_a_node_joins_another_leaves_and_all_receipts_verify_with_the_public_key_alone(cli, grid):
    grid.serve()
    entire.pay("run", "paid.csv")
    grid.join("c")
    del grid.nodes["a"]
    accounts = by_name(grid.serve(SECOND))
    assert {name: one.status for name, one in accounts.items()} == {"a": "left", "b": "active", "c": "active"}
    for name in accounts:
        assert cli("verify", "run", "--receipts", name).code == 0

    key = shutil.copy("run/operator.pub", "key.pub")
    shutil.rmtree("run")
    for name, account in accounts.items():
        found = entire.verify(name, key=key)
        assert (found.holds, found.client, found.earned, found.unsigned) == (True, account.client, account.earned, 0)
    assert entire.verify("b", key=key).paid == accounts["b"].paid > 0
    assert [line["earned"] for line in grid.receipts("b") if line["event"] == "invited"] == [
        f"{done}.000000" for done in range(6)
    ]


def test_a_signature_is_ed25519_over_the_documented_bytes(grid):
    grid.serve()
    key = serialization.load_ssh_public_key((grid.folder / "run/operator.pub").read_bytes())
    for fields in grid.receipts("a"):
        signature = base64.b64decode(fields.pop("signature"))
        key.verify(
            signature, b"entire receipt 1\n" + json.dumps(fields, sort_keys=True, separators=(",", ":")).encode()
        )
    assert fields["head"] == entire.verify(grid.folder / "run").head
    assert (grid.folder / "run/private/signing-key").stat().st_mode & 0o077 == 0


def test_any_change_to_a_receipt_is_shown_up_and_a_resaved_file_is_not(cli, grid):
    grid.serve()
    *earlier, last = grid.receipts("a")

    def holds(*lines, ending="\n", start=""):
        Path("copy").write_text(start + "".join(line + ending for line in lines), newline="")
        return cli("verify", "copy", "--key", "run/operator.pub").code == 0

    lines = list(map(json.dumps, earlier))
    assert holds(*lines, json.dumps(last, sort_keys=True), "", ending="\r\n", start="\ufeff")
    assert holds(*lines, json.dumps(last)[:90], json.dumps(last))
    for name in last:
        assert not holds(*lines, json.dumps(last | {name: "9"})), name
        assert not holds(*lines, json.dumps({key: last[key] for key in last.keys() - {name}})), name
    assert not holds(*lines, json.dumps({"event": "settled", "earned": "99"}))
    assert not holds(*lines, '{"earned": "99", ' + json.dumps(last)[1:])
    done = cli("verify", "a", "--key", write_key(Path("other")))
    assert (done.code, "is signed by the key" in done.err) == (1, True)


def test_a_ledger_rolled_back_to_a_backup_is_shown_up(cli, grid, caplog):
    grid.serve()
    shutil.copytree("run", "backup")
    grid.serve(SECOND)
    shutil.rmtree("run")
    shutil.move("backup", "run")
    assert cli("verify", "run").code == cli("verify", "a").code == 0
    done = cli("verify", "run", "--receipts", "a")
    assert (done.code, "rolled back" in done.err, "up to 6.000000" in done.err) == (1, True, True)

    grid.serve(SECOND)
    assert "contradicts the last" in caplog.text
    assert "contradict each other" in cli("verify", "a").err


def test_a_ledger_rewritten_from_scratch_with_the_same_key_is_shown_up(cli, grid):
    key, settings = write_key(Path("own")), BUDGET + 'federation.signing_key = "own"'
    grid.serve(settings)
    shutil.move("a", "kept")
    shutil.rmtree("run")
    grid.serve(settings, rounds=2)
    assert cli("verify", "run", "--receipts", "a", "--key", key).code == 0
    done = cli("verify", "run", "--receipts", "kept", "--key", key)
    assert (done.code, "rewritten from the start" in done.err) == (1, True)


def test_a_node_does_no_work_for_another_key_than_the_one_it_trusts(cli, grid):
    grid.configs["a"]["operator_key"] = str(write_key(Path("own")))
    grid.configs["b"]["operator_key"] = str(write_key(Path("other")))
    accounts = by_name(grid.serve(BUDGET + 'federation.signing_key = "own"'))
    assert (accounts["a"].delivered, accounts["b"].delivered if "b" in accounts else 0) == (3, 0)
    assert not Path("b").exists()


@pytest.mark.parametrize("place", ["missing/receipts.jsonl", "."])
def test_a_node_with_no_place_for_its_receipts_does_not_sign(cli, grid, place, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    grid.configs["a"]["receipts"], grid.configs["b"]["receipts"] = "~/at-home.jsonl", place
    assert {name: one.delivered for name, one in by_name(grid.serve()).items()} == {"a": 3}
    assert entire.verify("~/at-home.jsonl").holds


def test_a_lost_key_is_refused_before_anyone_signs(cli, grid):
    grid.serve()
    Path("run/private/signing-key").unlink()
    said = len(grid.said)
    with pytest.raises(entire.EntireError, match="Restore it"):
        grid.serve(SECOND)
    assert (len(grid.said), entire.statement("run").periods) == (said, 1)


def test_a_stop_from_outside_reaches_the_nodes_when_the_app_starts_again(cli, grid):
    with pytest.raises(KeyboardInterrupt):
        grid.serve(on_round=interrupt_after(2))
    assert "The nodes have not been told" in cli("stop", "run").err
    result = grid.serve(resume=True)
    assert (result.stop_reason, result.rounds_completed, entire.verify("a").earned) == ("stopped", 2, 2)


def test_a_private_runs_receipts_say_nothing_of_the_ledgers_length_and_still_verify(cli, grid):
    grid.serve(BUDGET + "privacy.epsilon = 8\nfederation.pad_private_rounds = false")
    assert not [line for line in grid.receipts("a") if {"entry", "time"} & line.keys()]
    assert grid.receipts("a")[-1]["head"] != entire.verify("run").head
    assert cli("verify", "run", "--receipts", "a").code == 0


def test_unsigned_receipts_prove_nothing(cli):
    with zipfile.ZipFile(Path(__file__).parents[1] / "fixtures/format-1-kinds.zip") as archive:
        done = cli("verify", archive.extract("flower/finished/receipts/north"))
    assert (done.code, "sign" in done.out + done.err) == (1, True)
