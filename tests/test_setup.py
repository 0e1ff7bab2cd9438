import runpy
import sysconfig
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]


@pytest.mark.parametrize(
    ("platform", "free_threaded", "builds"),
    [
        ("linux-x86_64", 1, ""),
        ("linux-x86_64", 0, "avx2 avx512 portable compiled"),
        ("linux-aarch64", None, "portable compiled"),
        ("macosx-10.13-universal2", None, "portable compiled"),
    ],
)
def test_a_python_is_asked_only_for_the_kernels_that_it_can_build(monkeypatch, platform, free_threaded, builds):
    setuptools, asked = pytest.importorskip("setuptools"), {}
    monkeypatch.setitem(sysconfig.get_config_vars(), "Py_GIL_DISABLED", free_threaded)
    monkeypatch.setattr(sysconfig, "get_platform", lambda: platform)
    monkeypatch.setattr(setuptools, "setup", asked.update)
    monkeypatch.chdir(ROOT)
    runpy.run_path("setup.py")
    names = [one.name.rpartition(".")[2] for one in asked.get("ext_modules", ())]
    assert (names, "options" in asked) == (builds.split(), bool(builds))
