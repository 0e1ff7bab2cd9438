"""What the benchmarks share: where the data is, and timing a process on a given number of cores."""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

HERE = Path(__file__).resolve().parent
ENTIRE = [sys.executable, "-m", "entire"]


def parser(description):
    made = argparse.ArgumentParser(description=description)
    made.add_argument("--data", type=Path, help="holds mnist/, fashion-mnist/ and cifar-10/; else they are downloaded")
    return made


def data_settings(name, folder):
    return {"data.name": name} | ({"data.path": str((folder / name).resolve())} if folder else {})


def flags(settings):
    return [part for key, value in settings.items() for part in ("--set", f"{key}={json.dumps(value)}")]


def timed(command, cores=2):
    """A process's seconds, peak memory in MB and output."""
    allowed = sorted(os.sched_getaffinity(0))[:cores]
    with tempfile.TemporaryFile("w+") as output, tempfile.TemporaryFile("w+") as errors:
        start = time.perf_counter()
        process = subprocess.Popen(
            command,
            cwd=HERE,
            stdout=output,
            stderr=errors,
            preexec_fn=lambda: os.sched_setaffinity(0, allowed),
        )
        _, status, usage = os.wait4(process.pid, 0)
        seconds, process.returncode = time.perf_counter() - start, os.waitstatus_to_exitcode(status)
        output.seek(0)
        errors.seek(0)
        if process.returncode:
            sys.exit(f"{command} failed:\n{errors.read()}")
        return seconds, usage.ru_maxrss / 1024, output.read()


def whole_run(settings):
    """The seconds, peak memory and result of an `entire run`, from the process's start to its exit."""
    with tempfile.TemporaryDirectory() as folder:
        seconds, memory, output = timed([*ENTIRE, "run", "--out", folder, "--json", *flags(settings)])
    return seconds, memory, json.loads(output)


def row(*cells):
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def header(*names):
    print()
    row(*names)
    row(*["---"] * len(names))
