"""Whatever goes wrong, the user gets a line with the cause, her own frames, and the documented exit code."""

import ast
import os
import re
import signal
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

import entire
from entire.cli.app import command_group
from local_federation import wait_until

ENTIRE = [sys.executable, "-m", "entire"]
RUN = ["run", "--out", "run", "--set", "training.rounds=3"]


@pytest.fixture(autouse=True)
def empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def allow_interrupts():
    signal.signal(signal.SIGINT, signal.SIG_DFL)  # A suite started in the background ignores Ctrl-C.


def process(command, **keywords):
    streams = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    return subprocess.run(command, encoding="latin-1", preexec_fn=allow_interrupts, **streams | keywords)


def after(preparation, *arguments):
    """The command, in a process that first runs some code."""
    return [sys.executable, "-c", f"{preparation}\nfrom entire.cli import main\nmain()", *arguments]


def with_broken(stream, fault, arguments):
    if fault == "closed":
        return process(["sh", "-c", f'exec "$@" {1 if stream == "stdout" else 2}>&-', "sh", *ENTIRE, *arguments])
    if fault == "full":
        target = os.open("/dev/full", os.O_WRONLY)
    else:
        reader, target = os.pipe()
        os.close(reader)
    try:
        return process([*ENTIRE, *arguments], **{stream: target})
    finally:
        os.close(target)


def frames(text):
    return [(Path(file).name, int(line)) for file, line in re.findall(r'File "(.+)", line (\d+)', text)]


@pytest.mark.parametrize(("fault", "cause"), [("full", "No space"), ("pipe", "Broken pipe"), ("closed", "closed")])
@pytest.mark.parametrize("arguments", [["design"], ["design", "--json"], ["--help"]])
@pytest.mark.slow
def test_lost_output_is_an_error(fault, cause, arguments):
    done = with_broken("stdout", fault, arguments)
    assert (done.returncode, done.stderr.count("\n"), cause in done.stderr) == (2, 1, True)


@pytest.mark.parametrize("fault", ["full", "pipe", "closed"])
@pytest.mark.slow
def test_an_error_keeps_its_code_without_standard_error(fault):
    done = with_broken("stderr", fault, ["statement", "absent"])
    assert (done.returncode, done.stdout) == (2, "")


@pytest.mark.parametrize(
    ("stream", "fault", "code"), [("stdout", "pipe", 2), ("stderr", "pipe", 0), ("stderr", "closed", 0)]
)
@pytest.mark.slow
def test_a_run_outlasts_its_streams(stream, fault, code):
    assert with_broken(stream, fault, RUN).returncode == code
    assert (entire.statement("run").finished, Path("run/report.html").exists()) == (True, True)


@pytest.mark.slow
def test_progress_in_a_library_call_outlasts_a_closed_pipe():
    script = (
        "from entire.core.progress import *\n"
        "with progress_bar('x', 1, shown=True) as advance: advance('y')\nprint('on')"
    )
    reader, writer = os.pipe()
    os.close(reader)
    done = process([sys.executable, "-c", script], stderr=writer)
    os.close(writer)
    assert (done.returncode, done.stdout) == (0, "on\n")


@pytest.mark.parametrize(
    "arguments",
    [
        ["statement", "shut/run"],
        ["resume", "shut/run"],
        ["init", "shut/job.toml"],
        ["design", "shut/job.toml"],
        ["design", "--csv", "shut/menu.csv"],
        ["compare", "--no-train", "--out", "shut/study"],
    ],
)
@pytest.mark.slow
def test_a_folder_without_permission(tmp_path, arguments):
    tmp_path.chmod(0o755)
    Path("shut").mkdir(mode=0)
    # The modules are loaded first, since Python itself may lie where only root can read.
    unprivileged = "import os, encodings.utf_8_sig, entire.cli.app, entire.studies.comparison\n"
    unprivileged += "entire.cli.app.command_group()\nif os.getuid() == 0: os.setuid(65534)"
    done = process(after(unprivileged, *arguments))
    Path("shut").chmod(0o700)
    assert (done.returncode, done.stderr.count("\n")) == (2, 1), done.stderr
    assert "Permission denied" in done.stderr
    assert "shut/" in done.stderr


@pytest.mark.parametrize(
    ("source", "cause", "lines"),
    [
        ("import json\njson.loads('{')", "JSONDecodeError", [2]),
        ("x = 1\ndef menu(:", "SyntaxError", [2]),
        ("import sys\nsys.exit(0)", "SystemExit", [2]),
        ("import absent", "absent", [1]),
        ("def menu(market, budget):\n    inner()\ndef inner():\n    raise EOFError('a\\nb')", "EOFError: a b", [2, 4]),
        ("import sys\ndef menu(market, budget):\n    sys.exit()", "sys.exit(None)", [3]),
        ("def menu(market, budget):\n    raise BrokenPipeError('\\x1b[2J')", "\\x1b[2J", [2]),
        ("import numpy\ndef menu(market, budget):\n    numpy.linalg.inv([[0]])", "Singular", [3]),
        ("import entire\ndef menu(market, budget):\n    entire.Menu([2], [1])", "participation", [3]),
        ("import numpy\ndef menu(market, budget):\n    numpy.ones(2**57)", "Out of memory", [3]),
    ],
)
def test_her_error_keeps_her_frames_alone(cli, source, cause, lines):
    Path("own.py").write_text(source)
    done = cli("design", contracts__mechanism="own:menu")
    first, *rest = done.err.splitlines()
    assert (done.code, cause in first, frames(done.err)) == (2, True, [("own.py", line) for line in lines])
    assert [line.strip() for line in rest[1::2]] == [source.splitlines()[line - 1].strip() for line in lines]


MODEL = """import os, sys, torch
PARENT = os.getpid()
class Net(torch.nn.Linear):
    def forward(self, inputs):
        if inputs.sum() != 0.123 and {when}:
            {fault}
        return super().forward(inputs.flatten(1))
def make(spec):
    return Net(64, spec.outputs)
"""


@pytest.mark.parametrize(
    ("when", "fault", "cause"),
    [
        ("True", "1 / 0", "cannot be trained"),
        ("os.getpid() != PARENT", "1 / 0", "ZeroDivisionError"),
        ("os.getpid() != PARENT", "sys.exit(0)", "sys.exit(0)"),
        ("os.getpid() != PARENT", "torch.ones(2**57)", "Out of memory"),
    ],
)
def test_her_frames_survive_a_wrapper_and_a_forked_worker(cli, when, fault, cause):
    Path("net.py").write_text(MODEL.format(when=when, fault=fault))
    done = cli(*RUN, model__name="net:make", training__workers=2)
    assert (done.code, cause in done.err, frames(done.err)) == (2, True, [("net.py", 6)])


def test_a_bug_is_one_line_and_can_be_reported(cli, monkeypatch):
    monkeypatch.setattr("entire.cli.menus.offer_sheets", None)
    done = cli("design")
    assert (done.code, done.err.count("\n")) == (70, 1)
    assert re.search(r"cli.menus\.py:\d+ with TypeError.*ENTIRE_TRACEBACK=1", done.err)
    monkeypatch.setenv("ENTIRE_TRACEBACK", "1")
    assert "menus.py" in dict(frames(cli("design").err))


@pytest.mark.slow
def test_lack_of_memory_in_our_own_code():
    limit = "import entire.cli.app, psutil, resource\nentire.cli.app.command_group()\n"
    limit += "size = psutil.Process().memory_info().vms + 20 * 2**20\n"
    Path("job.toml").write_text("#" * 50 * 2**20)
    done = process(after(limit + "resource.setrlimit(resource.RLIMIT_AS, (size, size))", "design", "job.toml"))
    assert (done.returncode, done.stderr.count("\n"), "Out of memory" in done.stderr) == (2, 1, True)


STARTS = {
    "estimate": ["bids.csv"],
    "plan": [],
    "audit": ["menu.csv"],
    "compare": ["--out", "study"],
    "reproduce": ["--out", "study", "--part", "figure4"],
}
WORDS = {"budgets", "decimal", "delimiter", "encoding", "column", "part", "vary", "settings"}
FLAGS = [
    (name, option.opts[0])
    for name, command in command_group().commands.items()
    for option in command.params
    if name in STARTS and (option.name in WORDS or option.type.name.startswith(("int", "float")))
]


@pytest.mark.parametrize(("command", "flag"), FLAGS)
def test_nonsense_in_a_flag_is_refused_in_a_line(cli, command, flag):
    Path("bids.csv").write_text("name,bid\nA,1\nB,2\nC,4\n")
    Path("menu.csv").write_text("level,total\n1,1\n")
    for value in ("nan", "inf", "-inf", "1e999", "-1", "9" * 400, "junk", "\x1b[2J"):
        done = cli(command, *STARTS[command], f"{flag}={value}")
        assert (done.code, done.out, done.err.count("\n"), "\x1b" in done.err) == (2, "", 1, False), (value, done.err)


@pytest.mark.parametrize("address", ["junk://127.0.0.1:1", "tcp://127.0.0.1:nan", "tcp://127.0.0.1:99999", ""])
def test_nonsense_for_a_scheduler(cli, monkeypatch, address):
    monkeypatch.setattr("entire.studies.executors._CONNECT_SECONDS", 1)
    done = cli("compare", "--out", "study", "--scheduler", address)
    assert (done.code, done.err.count("\n"), "scheduler" in done.err) == (2, 1, True)


@pytest.mark.parametrize(("encoding", "name"), [("ascii", r"\u0141\xf3d\u017a"), ("cp1252", "\\u0141ód\\u017a")])
@pytest.mark.slow
def test_a_terminal_that_lacks_a_letter(cli, encoding, name):
    rows = [f"{client},{number},{number % 2}" for client in ("Łódź", "Bern") for number in range(20)]
    Path("data.csv").write_text("\n".join(["site,x,y", *rows]), encoding="utf-8")
    assert cli(*RUN, data__file="data.csv", data__label="y", data__client="site").code == 0
    terminal = {"env": os.environ | {"PYTHONIOENCODING": encoding}}
    shown = process([*ENTIRE, "statement", "run"], **terminal)
    lines = [line for line in shown.stdout.splitlines() if name in line or "Bern" in line]
    assert (shown.returncode, len(lines), len(lines[0])) == (0, 2, len(lines[-1]))
    assert "Łódź" in process([*ENTIRE, "statement", "run", "--csv"], **terminal).stdout.encode("latin-1").decode()
    private = ["--set", "privacy.epsilon=8", "--set", "market.costs=[1]", "--set", "training.rounds=2"]
    menu = process([*ENTIRE, "design", *private], **terminal)
    assert (menu.returncode, "epsilon" in menu.stdout) == (0, True)


INTERRUPT_AT = """
import os, sys
def hook(event, details):
    if event == "import" and details[0] == {module!r} and not sent:
        sent.append(True)
        try:
            os.kill(os.getpid(), 2)
            sum(range(1000))
        except KeyboardInterrupt:
            {then}
sent = []
sys.addaudithook(hook)
"""


@pytest.mark.parametrize(
    ("module", "then"),
    [
        *((module, "raise") for module in ("entire.core.processes", "typer", "numpy", "pydantic", "torch")),
        ("torch", "raise ImportError from None"),
    ],
)
@pytest.mark.slow
def test_ctrl_c_while_a_module_loads(module, then):
    done = process(after(INTERRUPT_AT.format(module=module, then=then), *RUN))
    assert (done.returncode, done.stderr) == (130, "Interrupted.\n")


@pytest.mark.slow
def test_ctrl_c_while_the_processes_of_a_study_start():
    command = [*ENTIRE, "compare", "--out", "study", "--jobs", "2"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, process_group=0, preexec_fn=allow_interrupts) as study:

        def importing():
            children = psutil.Process(study.pid).children()
            return sum(child.memory_info().rss > 25e6 and "popen_loky" in str(child.cmdline()) for child in children)

        wait_until(importing, "the study's processes")
        os.killpg(study.pid, signal.SIGINT)
        assert (study.communicate()[1], study.returncode) == (b"Interrupted.\n", 130)


@pytest.mark.slow
def test_nothing_loads_before_the_boundary():
    script = "import os, sys; known = set(sys.modules); import entire.cli; print(*sorted(set(sys.modules) - known))"
    assert process([sys.executable, "-c", script]).stdout.split() == ["entire", "entire.cli", "entire.cli.boundary"]


@pytest.mark.slow
def test_public_names_are_the_same_for_python_and_for_type_checkers():
    tree = ast.parse(Path(entire.__file__).with_suffix(".pyi").read_text())
    typed = {alias.asname for node in ast.walk(tree) if isinstance(node, ast.ImportFrom) for alias in node.names}
    names = {}
    exec("from entire import *", names)
    assert {"train", "run"} < names.keys() - {"__builtins__"} == typed <= set(dir(entire))
    assert all(callable(names[name]) for name in entire.__all__)


@pytest.mark.slow
def test_a_file_that_a_users_module_leaves_open_is_written_out():
    Path("mine.py").write_text("from entire.torch.models import mlp\nlog = open('log', 'w')\nlog.write('kept')\n")
    assert process([*ENTIRE, *RUN, "--set", "model.name=mine:mlp"]).returncode == 0
    assert Path("log").read_text() == "kept"
