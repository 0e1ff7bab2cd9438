import json
import os
import random
import signal
import time

import psutil
import pytest

import entire
from entire.cli import main
from entire.core.processes import ProcessMark
from fixtures.make import fork_server
from local_federation import wait_until
from support import logged_command, posted

CHANGES = (
    "training.rounds=400",
    "training.workers=2",
    "population.availability=0.8",
    "population.cheats={noise=0.03, replay=0.03, echo=0.03, copy=0.03, lazy=0.03}",
    "population.faked_share=0.8",
    "data.reference=200",
    "screening.spot_checks=1",
)
SETTINGS = [part for change in CHANGES for part in ("--set", change)]


@pytest.fixture
def launch(tmp_path):
    """Start the command in a real process, forked from one that has PyTorch loaded."""
    context, started = fork_server(), []

    def start(*arguments, file_limit=None):
        log = tmp_path / f"log{len(started)}"
        log.touch()
        started.append(context.Process(target=logged_command, args=(list(map(str, arguments)), log, file_limit)))
        started[-1].log = log
        started[-1].start()
        return started[-1]

    yield start
    for process in started:
        process.kill()


def ended(process):
    process.join(300)
    return process.exitcode, process.log.read_text()


def reach(folder, rounds, process):
    def reached():
        assert process.is_alive(), process.log.read_text()
        return (folder / "ledger.sqlite").exists() and entire.statement(folder).rounds_completed >= rounds

    wait_until(reached, f"round {rounds}", pause=0.01)


def outcome(folder):
    return [(folder / name).read_bytes() for name in ("model.safetensors", "statement.csv", "metrics.csv")]


@pytest.fixture(scope="module")
def unbroken(tmp_path_factory):
    folder = tmp_path_factory.mktemp("unbroken")
    with pytest.raises(SystemExit):
        main(["run", "--out", str(folder), *SETTINGS])
    return outcome(folder)


@pytest.mark.slow
def test_twenty_kills_change_nothing(tmp_path, launch, unbroken):
    rng, out = random.Random(0), tmp_path / "run"
    for target in [None, *sorted(rng.sample(range(200), 19))]:
        process = launch("resume", out) if (out / "ledger.sqlite").exists() else launch("run", "--out", out, *SETTINGS)
        if target is not None:
            reach(out, target, process)
        time.sleep(rng.uniform(0, 0.04))
        process.kill()
        assert ended(process)[0] == -signal.SIGKILL
    assert ended(launch("resume", out))[0] == 0
    assert outcome(out) == unbroken
    assert len(posted(out, "invited")) > len(posted(out, "round ended")) == 400
    assert posted(out, "suspended")
    assert posted(out, "released")
    assert entire.statement(out).held


@pytest.mark.slow
def test_no_worker_outlives_a_killed_run(tmp_path, launch):
    """The compiled kernel has threads, so AdamW makes the run fork."""
    process = launch("run", "--out", tmp_path / "run", *SETTINGS[:4], "--set", "training.local_optimiser=adamw")
    reach(tmp_path / "run", 1, process)
    workers = [ProcessMark(one.pid, one.create_time()) for one in psutil.Process(process.pid).children()]
    assert sum(worker.is_alive for worker in workers) >= 2
    process.kill()
    wait_until(lambda: not any(worker.is_alive for worker in workers), "the workers to end")


@pytest.mark.slow
def test_a_second_process_is_refused_and_ctrl_c_and_a_full_disk_leave_the_run_resumable(tmp_path, launch, unbroken):
    out = tmp_path / "run"
    code, log = ended(launch("run", "--out", out, *SETTINGS, file_limit=2_500_000))
    assert (code, "disk may be full" in log, "Traceback" in log) == (2, True, False)

    first = launch("resume", out)
    reach(out, entire.statement(out).rounds_completed + 2, first)
    os.kill(first.pid, signal.SIGSTOP)
    code, log = ended(launch("resume", out))
    assert (code, "Another process" in log) == (2, True)
    os.kill(first.pid, signal.SIGCONT)
    os.kill(first.pid, signal.SIGINT)
    code, log = ended(first)
    assert (code, "entire resume" in log, "Traceback" in log) == (130, True, False)

    code, log = ended(launch("run", "--out", out))
    assert (code, "never overwritten" in log) == (2, True)
    for _ in range(2):  # Resuming a finished run changes nothing.
        code, log = ended(launch("resume", out, "--json"))
        assert (code, json.loads(log.splitlines()[-1])["rounds_completed"]) == (0, 400)
        assert outcome(out) == unbroken


def test_the_log_of_a_deleted_ledger_is_not_replayed_into_a_new_run(cli, tmp_path):
    (tmp_path / "ledger.sqlite-wal").touch()
    done = cli("run", "--out", ".")
    assert (done.code, "earlier run" in done.err) == (2, True)
