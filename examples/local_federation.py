"""A Flower app on loopback, with TLS and keys: a SuperLink behind its gate, and SuperNodes.

Run as a script, it trains on the digits with three nodes and prints the statement.
"""

import contextlib
import json
import os
import re
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Self

import numpy as np
import psutil
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat, PublicFormat
from sklearn.datasets import load_digits

import entire
from entire.flower.versions import OFFLINE
from local_partners import free_port

HOST = "127.0.0.1"


class RunFailedError(RuntimeError):
    """A command or the run failed. The message has its log."""


def listening(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex((HOST, port)) == 0


def wait_until(condition: Callable[[], object], what: str, seconds: float = 300, pause: float = 0.2) -> None:
    end = time.monotonic() + seconds
    while not condition():
        if time.monotonic() > end:
            raise TimeoutError(f"Gave up waiting for {what}.")
        time.sleep(pause)


class LocalFederation:
    """Everything lies in `folder`: the app, keys, data and logs. Leaving the block stops all that it started."""

    def __init__(self, folder: Path, *init_options: str) -> None:
        self.folder, self.app, self.port, self.gate_port = folder, folder / "app", free_port(), free_port()
        self.processes: dict[str, psutil.Popen] = {}
        self._environment = {
            **os.environ,
            **OFFLINE,
            "FLWR_HOME": str(folder / "flwr"),
            "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
            "OMP_NUM_THREADS": "1",
        }
        (folder / "flwr").mkdir(parents=True)
        connection = f'address = "{HOST}:{self.port}"\nroot-certificates = {json.dumps(str(folder / "server.crt"))}\n'
        (folder / "flwr" / "config.toml").write_text(f'[superlink]\ndefault = "here"\n[superlink.here]\n{connection}')
        self.call("entire", "init", "--flower", "app", *init_options)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        for name in reversed(list(self.processes)):
            self.kill(name)

    def call(self, *command: str) -> str:
        done = subprocess.run(
            command, cwd=self.folder, env=self._environment, capture_output=True, text=True, timeout=120
        )
        if done.returncode:
            raise RunFailedError(f"{' '.join(command)} failed:\n{done.stdout}{done.stderr}")
        return done.stdout

    def ask(self, *command: str) -> dict:
        """With `--format json`, a `flwr` command exits 0 even when it fails."""
        answer = json.loads(self.call("flwr", *command, "--format", "json"))
        if not answer["success"]:
            raise RunFailedError(f"flwr {' '.join(command)} failed:\n{answer['error-message'].strip()}")
        return answer

    def start_link(self) -> None:
        self._start("link", ["entire", "superlink", "--port", str(self.port), "--address", f"{HOST}:{self.gate_port}"])
        self._await("link", self.port)

    def make_key(self, name: str, *, register: bool = True) -> str:
        key = ec.generate_private_key(ec.SECP384R1())
        public = key.public_key().public_bytes(Encoding.OpenSSH, PublicFormat.OpenSSH)
        (self.folder / name).write_bytes(key.private_bytes(Encoding.PEM, PrivateFormat.OpenSSH, NoEncryption()))
        (self.folder / f"{name}.pub").write_bytes(public)
        if register:
            self.call("flwr", "supernode", "register", f"{name}.pub", "here", "--name", name)
        return public.decode()

    def start_node(self, name: str, port: int | None = None, **config: object) -> None:
        config = {"receipts": str(self.folder / f"{name}.jsonl"), **config}
        command = (
            f"flower-supernode --superlink {HOST}:{port or self.gate_port} --host {HOST} --port {free_port()} "
            f"--root-certificates server.crt --auth-supernode-private-key {name} --node-config"
        )
        self._start(name, [*command.split(), _pairs(config)])

    def submit(self, **run_config: object) -> str:
        return str(self.ask("run", "app", "here", "--run-config", _pairs(run_config))["run-id"])

    def seems_over(self, run_id: str) -> bool:
        return bool(re.search(rf"Finished task \d+ of run {run_id}", (self.folder / "link.log").read_text()))

    def finish(self, run_id: str, seconds: float = 900) -> None:
        """`flwr run` exits 0 even when the run fails, so ask for the status."""
        end = time.monotonic() + seconds
        while True:
            # Each question starts a process that competes with the nodes, so ask only once a minute, or on a hint.
            with contextlib.suppress(TimeoutError):
                wait_until(lambda: self.seems_over(run_id), "a hint", seconds=60, pause=1)
            (run,) = self.ask("ls", "here", "--run-id", run_id)["runs"]
            if run["status"].startswith("finished"):
                break
            if time.monotonic() > end:
                raise TimeoutError("Gave up waiting for the run.")
        if run["status"] != "finished:completed":
            told = self.call("flwr", "log", run_id, "here", "--show")
            raise RunFailedError(f"{told}\nThe run ended as {run['status']}: {run.get('status-details', '')}")

    def receipts(self, name: str) -> list[dict]:
        path = self.folder / f"{name}.jsonl"
        return [json.loads(line) for line in path.read_text().splitlines()] if path.exists() else []

    def kill(self, name: str) -> None:
        """SIGKILL for a process that was started here, and for its descendants."""
        process = self.processes.pop(name)
        family = [process, *process.children(recursive=True)] if process.poll() is None else []
        for member in family:
            with contextlib.suppress(psutil.NoSuchProcess):
                member.kill()
        process.wait()

    def _start(self, name: str, command: list[str]) -> None:
        with (self.folder / f"{name}.log").open("ab") as log:
            self.processes[name] = psutil.Popen(command, cwd=self.folder, env=self._environment, stdout=log, stderr=log)

    def _await(self, name: str, port: int) -> None:
        process = self.processes[name]
        wait_until(lambda: listening(port) or process.poll() is not None, f"the {name}")
        if process.poll() is not None:
            raise RunFailedError(f"The {name} did not start:\n{(self.folder / f'{name}.log').read_text()}")


def _pairs(config: dict[str, object]) -> str:
    return " ".join(f"{key}={json.dumps(value)}" for key, value in config.items())


def write_digits(folder: Path, names: list[str]) -> dict[str, str]:
    """Deal the digits out to one file for each name."""
    inputs, labels = load_digits(return_X_y=True)
    parts = np.array_split(np.random.default_rng(0).permutation(len(labels)), len(names))
    for name, rows in zip(names, parts, strict=True):
        np.savez(folder / f"{name}.npz", x=(inputs[rows] - 5) / 6, y=labels[rows])
    return {name: str(folder / f"{name}.npz") for name in names}


def main() -> None:
    costs = {"north": 1, "east": 2, "south": 5}
    Path("runs").mkdir(exist_ok=True)
    out = Path(tempfile.mkdtemp(prefix="federation-", dir="runs")).resolve()
    with tempfile.TemporaryDirectory() as scratch, LocalFederation(Path(scratch)) as federation:
        data = write_digits(federation.folder, [*costs, "test", "reference"])
        print("Starting a SuperLink, its gate and three SuperNodes. The run takes about two minutes.", flush=True)
        federation.start_link()
        for name, cost in costs.items():
            federation.make_key(name)
            federation.start_node(name, cost_per_round=cost, data=data[name])
        federation.finish(federation.submit(out=str(out), test=data["test"], reference=data["reference"]))
        print(federation.call("entire", "statement", str(out)))
        if not entire.statement(out).spent:
            logs = ((federation.folder / f"{name}.log").read_text()[-2000:] for name in costs)
            raise RunFailedError("No node earned anything. Their logs end:\n" + "\n".join(logs))
    print(f"The model and report.html are in {out}.")


if __name__ == "__main__":
    try:
        main()
    except (RunFailedError, TimeoutError, subprocess.TimeoutExpired) as error:
        sys.exit(str(error))
