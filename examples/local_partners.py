"""A real programme on loopback: `entire invite` and `serve` for the operator, and `join` for each partner.

Run as a script, it takes four hospitals from their own tables to predictions at each of them.
"""

import socket
import subprocess
import sys
import tempfile
from pathlib import Path

ENTIRE = [sys.executable, "-m", "entire"]
JOB = """
market = {{ clients = {clients}, costs = [150, 300], costs_per = "round" }}
contracts = {{ budget = {budget}, currency = "EUR", currency_decimals = 2 }}
data = {{ label = "grade", label_threshold = 0, missing = [-9] }}
training.rounds = {rounds}
federation.address = "127.0.0.1:{port}"
"""


def free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def start(folder: Path, tables: dict[str, Path], rounds: int) -> dict[str, subprocess.Popen]:
    """The server, as `serve`, and a node for each table. All are invited to every round, and log to a file."""
    job = JOB.format(clients=len(tables), budget=300 * len(tables) * rounds, rounds=rounds, port=free_port())
    (folder / "entire.toml").write_text(job)
    commands = {"serve": ["serve", "entire.toml", "--out", "run"]}
    for name, table in tables.items():
        invite = ["invite", "entire.toml", name, "--out", "run", "--to", f"{name}.json"]
        subprocess.run([*ENTIRE, *invite], cwd=folder, check=True, stdout=subprocess.DEVNULL)
        commands[name] = ["join", f"{name}.json", "--data", str(table), "--cost", "150", "--home", name, "--yes"]
    processes = {}
    for name, command in commands.items():
        with (folder / f"{name}.log").open("w") as log:
            processes[name] = subprocess.Popen([*ENTIRE, *command], cwd=folder, stdout=log, stderr=log)
    return processes


def finish(folder: Path, processes: dict[str, subprocess.Popen]) -> None:
    try:
        for name, process in processes.items():
            if process.wait():
                sys.exit(f"{name} failed:\n{(folder / f'{name}.log').read_text()}")
    finally:
        for process in processes.values():
            process.kill()


def main() -> None:
    Path("runs").mkdir(exist_ok=True)
    folder = Path(tempfile.mkdtemp(prefix="partners-", dir="runs")).resolve()
    subprocess.run(
        [sys.executable, Path(__file__).resolve().parent / "hospitals/make_tables.py"], cwd=folder, check=True
    )
    tables = {table.stem: table for table in sorted(folder.glob("hospitals/*.csv"))}
    print(f"Starting a server and four partners in {folder}. It takes about a minute.", flush=True)
    finish(folder, start(folder, tables, rounds=30))
    for command in (["status", "run"], ["status", "east"], ["predict", "east", "new.csv", "--out", "predictions.csv"]):
        subprocess.run([*ENTIRE, *command], cwd=folder, check=True)


if __name__ == "__main__":
    main()
