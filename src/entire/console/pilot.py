"""The simulation from which the set-up forecasts scores. It runs once for each reading of the tables."""

import shutil

from entire.config.schema import Config
from entire.console.jobs import OWN_FOLDER
from entire.console.workspace import Run, Workspace
from entire.data.files import input_files
from entire.ledger.roster import digest


def data_mark(config: Config) -> str:
    """It changes with the tables, and with how they are read."""
    files = [(str(file), file.stat().st_mtime_ns) for file in input_files(config)]
    return digest(f"{config.model_dump_json(include={'seed', 'data', 'privacy'})} {files}")


def pilot_for(workspace: Workspace, clients: int) -> Run:
    """Every client takes part in every round, so it does not depend on the money that is being typed."""
    config, home = workspace.config, workspace.folder / OWN_FOLDER
    pilot = Run(workspace, home / f"pilot-{digest(data_mark(config) + config.model.model_dump_json())[:12]}")
    if not pilot.folder.exists():
        for earlier in home.glob("pilot-*"):
            if not Run(workspace, earlier).job.is_running:
                shutil.rmtree(earlier, ignore_errors=True)
        sections = {"market": f"clients = {clients}, costs = [1]", "contracts": f"budget = {clients}"}
        sections |= {"screening": "enabled = false", "population": "", "period": "", "federation": ""}
        options = [f"--set={name}={{{keys}}}" for name, keys in sections.items()]
        pilot.job.start("run", workspace.config_file, "--out", pilot.folder, *options)
    return pilot
