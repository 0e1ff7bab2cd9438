"""A plug-in is the code that lies in its folder now."""

import importlib
import os
import py_compile
import shutil
import subprocess
import sys

import pytest

from entire.core.errors import InputError
from entire.core.plugins import load_object, load_plugin, loaded_code, pinned, source_digest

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
    "added path": (
        "own",
        {
            "own.py": "import sys\nsys.path.insert(0, __file__[:-6] + 'lib')\nfrom aside import VALUE\n" + FETCH,
            "lib/aside.py": "",
        },
    ),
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
        digests.append(loaded_code("key", reference, tmp_path / name).digest)
    assert (len(set(digests)), digests[0]) == (3, digests[3])


@pytest.mark.parametrize("layout", LAYOUTS)
def test_pinned_code_needs_no_files(tmp_path, layout):
    codes = []
    for value in (1, 2):
        reference = lay_out(tmp_path / "job", layout, value)
        codes.append(loaded_code("key", reference, tmp_path / "job"))
    shutil.rmtree(tmp_path / "job")
    for value, code in enumerate(codes, 1):
        with pinned([code]):
            assert load_plugin("key", reference, tmp_path / "job")() == value


@pytest.mark.parametrize("layout", sorted(LAYOUTS.keys() - {"added path"}))
def test_a_digest_follows_the_code_and_not_the_folder_or_the_process(tmp_path, layout):
    reference = lay_out(tmp_path / "a", layout, 1)
    lay_out(tmp_path / "b", layout, 1)
    lay_out(tmp_path / "c", layout, 2)
    load_plugin("key", reference, tmp_path / "c")
    script = f"import pathlib, entire.plugins as p; print(p.source_digest({reference!r}, pathlib.Path('b')))"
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


def test_without_a_folder_a_reference_keeps_the_one_that_it_was_given(tmp_path):
    lay_out(tmp_path, "module", 1)
    load_plugin("key", lay_out(tmp_path / "job", "module", 2), tmp_path / "job")
    assert load_plugin("key", "own:value")() == 2


def test_a_module_that_the_user_imported_is_renewed_after_an_edit(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    lay_out(tmp_path, "helper", 1)
    assert importlib.import_module("own").value() == 1
    assert load_plugin("key", lay_out(tmp_path, "helper", 2), tmp_path)() == 2


def test_an_object_need_not_be_callable(tmp_path):
    lay_out(tmp_path, "module", 7)
    assert load_object("key", "own:VALUE", tmp_path) == 7
    with pytest.raises(InputError, match="has no function 'VALUE'"):
        load_plugin("key", "own:VALUE", tmp_path)
    with pytest.raises(InputError, match="Did you mean VALUE"):
        load_object("key", "own:VALUES", tmp_path)


def test_a_library_is_never_unloaded(tmp_path):
    assert load_plugin("key", "shutil:copy", tmp_path) is shutil.copy
    (tmp_path / "shutil.py").write_text("def copy(): pass")
    with pytest.raises(InputError, match="Rename it"):
        load_plugin("key", "shutil:copy", tmp_path)
    assert sys.modules["shutil"] is shutil


def test_an_installed_plugin_that_was_upgraded_under_a_worker_is_refused(tmp_path, monkeypatch):
    site = tmp_path / "site-packages"
    site.mkdir()
    monkeypatch.syspath_prepend(site)
    (site / "bought.py").write_text("value = 1")
    with pinned([loaded_code("key", "bought:value", tmp_path)]):
        assert load_object("key", "bought:value", tmp_path) == 1
    (site / "bought.py").write_text("value = 22")
    with pytest.raises(InputError, match="restart the workers"), pinned([loaded_code("key", "bought:value", tmp_path)]):
        pass
