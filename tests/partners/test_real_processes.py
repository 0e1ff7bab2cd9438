"""The operator's and the partners' commands as real processes on loopback."""

import random
import signal
import socket
import time
from pathlib import Path

import psutil
import pytest

import entire
import rogue_server
from fixtures.make import fork_server
from hospitals import patients
from local_federation import HOST, listening, wait_until
from local_partners import JOB, free_port
from support import logged_command, posted

pytestmark = pytest.mark.slow
SERVE = ("serve", "job.toml", "--out", "run")


class Hosts:
    """Each command is forked from a process that has PyTorch loaded, and logs to a file with its name."""

    def __init__(self, cli):
        self.cli, self.port, self.running = cli, free_port(), {}

    def invite(self, names, rounds):
        Path("job.toml").write_text(
            JOB.format(clients=len(names), budget=300 * len(names) * rounds, rounds=rounds, port=self.port)
        )
        for seed, name in enumerate(names):
            patients(100, seed).to_csv(f"{name}.csv", index=False)
            assert self.cli("invite", "job.toml", name, "--out", "run", "--to", f"{name}.json").code == 0

    def start(self, name, *arguments, program=logged_command):
        arguments = arguments or (
            "join",
            f"{name}.json",
            "--data",
            f"{name}.csv",
            "--cost",
            "150",
            "--home",
            name,
            "--yes",
        )
        Path(f"{name}.log").touch()
        self.running[name] = fork_server().Process(target=program, args=(list(arguments), f"{name}.log", None))
        self.running[name].start()

    def ended(self, name):
        self.running[name].join(200)
        return self.running[name].exitcode, Path(f"{name}.log").read_text()

    def status(self):
        return self.cli("status", "run", "--json").json

    def reach(self, number):
        def is_reached():
            assert self.running["serve"].is_alive(), Path("serve.log").read_text()
            return self.status()["round"] >= number

        wait_until(is_reached, f"round {number}", pause=0.1)


@pytest.fixture
def hosts(cli):
    made = Hosts(cli)
    yield made
    for process in made.running.values():
        process.kill()


def test_kills_of_the_server_and_of_nodes_lose_no_pay_and_pay_nothing_twice(hosts, cli):
    rng, names = random.Random(0), "abc"
    hosts.invite(names, rounds=16)
    for name in names:
        hosts.start(name)
    hosts.start("serve", *SERVE)
    for number, victim in enumerate(["a", "serve", "b", "c", "serve", "a"], 1):
        hosts.reach(2 * number)
        time.sleep(rng.uniform(0, 0.5))
        committed = posted("run", "round ended")
        hosts.running[victim].kill()
        assert hosts.ended(victim)[0] == -signal.SIGKILL
        hosts.start(victim, *SERVE * (victim == "serve"))
        assert posted("run", "round ended")[: len(committed)] == committed
    for name in ("serve", *names):
        code, log = hosts.ended(name)
        assert (code, "Traceback" in log, "has not reached" in log) == (0, False, False), log

    ended = posted("run", "round ended")
    assert [one["round"] for one in ended] == list(range(1, 17))
    for index, account in enumerate(entire.statement("run").clients):
        assert account.earned == 300 * sum(index in one["delivered"] for one in ended) >= 300 * 10
        assert entire.verify("run", receipts=f"{account.name}/receipts.jsonl").earned == account.earned
        assert Path(account.name, "model.safetensors").read_bytes() == Path("run/model.safetensors").read_bytes()
        assert cli("predict", account.name, "a.csv", "--out", f"{account.name}-predictions.csv").code == 0
    assert entire.verify("run").holds


def test_waiting_declining_leaving_and_ctrl_c(hosts, cli):
    hosts.invite("abcd", rounds=500)
    with socket.create_server((HOST, hosts.port)) as recorder:
        recorder.setblocking(False)
        hosts.start("a", "join", "a.json", "--data", "a.csv", "--cost", "150", "--home", "a")
        assert hosts.ended("a")[0] == 2
        with pytest.raises(BlockingIOError):
            recorder.accept()
    hosts.start("serve", *SERVE)
    for name in "abc":
        hosts.start(name)
    wait_until(lambda: [one["state"] for one in hosts.status()["partners"]] == ["online"] * 3 + ["waiting"], "three")
    hosts.start("thief", "join", "a.json", "--data", "a.csv", "--cost", "150", "--home", "thief", "--yes")
    hosts.start("d", "join", "d.json", "--data", "d.csv", "--cost", "301", "--home", "d", "--yes")
    assert (hosts.ended("thief")[0], "used already" in hosts.ended("thief")[1], hosts.ended("d")[0]) == (2, True, 0)
    hosts.reach(2)
    hosts.start("leave", "leave", "--home", "c")
    assert (hosts.ended("leave")[0], hosts.ended("c")[0]) == (0, 0), hosts.ended("leave")
    hosts.reach(hosts.status()["round"] + 2)
    status, server = hosts.status(), psutil.Process(hosts.running["serve"].pid)
    assert (status["live"], [one["state"] for one in status["partners"]]) == (
        True,
        ["online", "online", "left", "declined"],
    )
    assert [(one.laddr.ip, one.laddr.port) for one in server.net_connections() if one.status == "LISTEN"] == [
        (HOST, hosts.port)
    ]
    assert cli("status", "c", "--json").json["earned"] == status["partners"][2]["earned"] > 0
    assert (server.children(), len(posted("run", "left"))) == ([], 1)

    server.send_signal(signal.SIGINT)
    code, log = hosts.ended("serve")
    assert (code, "the same command goes on" in log, "Traceback" in log) == (130, True, False), log
    assert (listening(hosts.port), hosts.status()["live"]) == (False, False)


def test_a_changed_server_gets_nothing_run_nothing_signed_and_no_figure(hosts, cli):
    wronged = ["function", "plan", "reward"]
    hosts.invite(["honest", "pickle", *wronged], rounds=2)
    Path("trap.py").write_bytes(rogue_server.TRAP)
    hosts.start("serve", *SERVE, program=rogue_server.serve)
    for name in ("honest", "pickle", *wronged):
        hosts.start(name)
    assert hosts.ended("serve")[0] == 0, hosts.ended("serve")[1]
    assert {one.name: one.delivered for one in entire.statement("run").clients} == {"honest": 2, "pickle": 0}
    assert [hosts.ended(name)[0] for name in ("honest", "plan", "reward")] == [0, 1, 1]
    assert not Path("sprung").exists()
    assert {"/v1/fleet/get-run", "/v1/fleet/get-fab"}.isdisjoint(Path("routes").read_text().split())
    replies = [line.split(" ", 1) for line in Path("replies").read_text().splitlines()]
    assert {name for name, text in replies if '"mean"' in text} == {"honest", "pickle"}
    assert [cli("status", name, "--json").json["contract"] for name in wronged] == [None] * 3
