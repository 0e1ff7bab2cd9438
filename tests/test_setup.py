import runpy
import sysconfig
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]


@pytest.mark.parametrize(("free_threaded", "builds"), [(1, 0), (0, 3), (None, 3)])
def test_a_free_threaded_python_is_asked_for_no_kernel_and_no_stable_abi(monkeypatch, free_threaded, builds):
    setuptools, asked = pytest.importorskip("setuptools"), {}
    monkeypatch.setitem(sysconfig.get_config_vars(), "Py_GIL_DISABLED", free_threaded)
    monkeypatch.setattr(setuptools, "setup", asked.update)
    monkeypatch.chdir(ROOT)
    runpy.run_path("setup.py")
    assert (len(asked.get("ext_modules", ())), "options" in asked) == (builds, bool(builds))
