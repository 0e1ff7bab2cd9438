import subprocess
import sys

import pytest

from entire.core.processes import available_cores

# The painter starts only in a process that has not loaded Matplotlib.
SCRIPT = """
import multiprocessing, sys
from pathlib import Path
from entire.reporting.charts import Chart, Series, render
from entire.reporting.page import Part, write_page
from entire.reporting.painter import paint_ahead, painter_ready

charts = [Chart(f"c{n}", "Title", "x", "y", [Series("", [0, 1], [n, 7])]) for n in range(3)]
with painter_ready():
    if sys.argv[1] == "killed":
        multiprocessing.active_children()[0].kill()
    paint_ahead([charts[0], Chart("c1", "Title", "x", "y", [Series("", [0, 1], [5, 7])])])  # The second is out of date.
    write_page(Path(), "Page", [], [Part("Part", charts=charts)])
print("matplotlib" in sys.modules, len(multiprocessing.active_children()))
print(all(Path(f"figures/{chart.name}.svg").read_bytes() == render(chart) for chart in charts))
"""


@pytest.mark.skipif(sys.platform != "linux" or available_cores() < 2, reason="no painter is forked")
@pytest.mark.parametrize(("fate", "drew_itself"), [("alive", False), ("killed", True)])
def test_the_painter_draws_the_same_files_and_may_die(tmp_path, fate, drew_itself):
    done = subprocess.run([sys.executable, "-c", SCRIPT, fate], cwd=tmp_path, capture_output=True, text=True)
    assert (done.stdout, done.stderr) == (f"{drew_itself} 0\nTrue\n", "")
