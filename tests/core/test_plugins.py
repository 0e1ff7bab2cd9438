"""A plug-in is the code that lies in its folder now."""

import os
import py_compile
import shutil
import subprocess
import sys

import pytest

from entire.core.errors import InputError
from entire.core.plugins import load_object, load_plugin, source_digest, standing_in
from entire.studies.grid import OwnCode

pytestmark = pytest.mark.usefixtures("cli")  # It restores sys.path and sys.modules.

FETCH = "def value(): return VALUE\n"
# The module to name, and its files. Each layout keeps its number in the last file.
LAYOUTS = {
    "module": ("own", {"own.py": FETCH}),
    "helper": ("own", {"own.py": "from middle import *\n" + FETCH, "middle.py": "from deep import *", "deep.py": ""}),
    "late import": ("own", {"own.py": "def value():\n import late\n return late.VALUE", "late.py": ""}),
    "package": ("own.a", {"own/__init__.py": "", "own/a.py": "from .b.c import *\n" + FETCH, "own/b/c.py": ""}),
    "namespace": ("own.a", {"own/a.py": "from own.b import VALUE\n" + FETCH, "own/b.py": ""}),
    "computed": ("own", {"own.py": "VALUE = __import__('x' + 'y').VALUE\n" + FETCH, "xy.py": ""}),
}


def lay_out(folder, layout, value):
    """Every version has the same sizes and times, so Python would take the first one's .pyc for all."""
    module, files = LAYOUTS[layout]
    for name, text in files.items():
        path = folder / name
        new = not path.exists()
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text + (f"VALUE = {value}\n" if name == list(files)[-1] else ""))
        os.utime(path, (1e9, 1e9))
        if new:
            py_compile.compile(path, invalidation_mode=py_compile.PycInvalidationMode.TIMESTAMP)
    return f"{module}:value"


@pytest.mark.parametrize("layout", LAYOUTS)
def test_an_edit_or_another_folder_gives_the_new_code(tmp_path, layout):
    digests = []
    for name, value in (("a", 1), ("a", 2), ("b", 3), ("a", 1)):
        reference = lay_out(tmp_path / name, layout, value)
        plugin = load_plugin("key", reference, tmp_path / name)
        assert plugin() == value
        assert load_plugin("key", reference, tmp_path / name) is plugin
        digests.append(source_digest(reference, tmp_path / name))
    assert (len(set(digests)), digests[0]) == (3, digests[3])


@pytest.mark.parametrize("layout", ["helper", "package"])
def test_a_digest_follows_the_code_and_not_the_folder_or_the_process(tmp_path, layout):
    reference = lay_out(tmp_path / "a", layout, 1)
    lay_out(tmp_path / "b", layout, 1)
    lay_out(tmp_path / "c", layout, 2)
    load_plugin("key", reference, tmp_path / "c")
    script = f"import pathlib, entire.core.plugins as p; print(p.source_digest({reference!r}, pathlib.Path('b')))"
    elsewhere = subprocess.check_output([sys.executable, "-c", script], text=True).strip()
    assert elsewhere == source_digest(reference, tmp_path / "a") != source_digest(reference, tmp_path / "c")
    assert source_digest(reference, tmp_path) is None


def test_a_digest_runs_nothing_and_ignores_other_modules(tmp_path):
    (tmp_path / "own.py").write_text("import numpy\nraise SystemExit")
    before = source_digest("own:x", tmp_path)
    (tmp_path / "unrelated.py").write_text("x = 1")
    assert source_digest("own:x", tmp_path) == before is not None
    assert source_digest("own.absent:x", tmp_path) is None
    assert source_digest("tomli_w:dumps", tmp_path) not in (None, source_digest("pooch:create", tmp_path))


def test_a_module_is_not_taken_from_an_earlier_folder(tmp_path):
    load_plugin("key", lay_out(tmp_path / "a", "module", 1), tmp_path / "a")
    with pytest.raises(InputError, match="must be installed or lie in"):
        load_plugin("key", "own:value", tmp_path / "b")


def test_an_object_need_not_be_callable(tmp_path):
    lay_out(tmp_path, "module", 7)
    assert load_object("key", "own:VALUE", tmp_path) == 7
    with pytest.raises(InputError, match=r"is a int. Name a function"):
        load_plugin("key", "own:VALUE", tmp_path)
    with pytest.raises(InputError, match="has no attribute 'VALUES'"):
        load_object("key", "own:VALUES", tmp_path)


def test_a_library_is_never_unloaded(tmp_path):
    assert load_plugin("key", "shutil:copy", tmp_path) is shutil.copy
    (tmp_path / "shutil.py").write_text("def copy(): pass")
    with pytest.raises(InputError, match="Rename it"):
        load_plugin("key", "shutil:copy", tmp_path)
    assert sys.modules["shutil"] is shutil


@pytest.mark.parametrize("layout", ["module", "helper", "package", "namespace"])
def test_the_code_that_a_study_sends_needs_no_files(tmp_path, layout):
    codes = [OwnCode.of("key", lay_out(tmp_path / "job", layout, value), tmp_path / "job") for value in (1, 2)]
    shutil.rmtree(tmp_path / "job")
    for value, code in enumerate(codes, 1):
        with standing_in(code.sources):
            assert load_plugin("key", code.reference, tmp_path / "job")() == value
