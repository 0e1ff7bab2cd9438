"""Commands that make many runs."""

from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer
from typer import Option

from entire.cli.options import ConfigFile, Jobs, Json, Scheduler, Settings, StudyFolder, read_config
from entire.cli.terminal import complain, only_json, show, show_json
from entire.core.text import Sheet
from entire.reporting.comparisons import Trial, comparison_sheet, failure_lines, summarise


def compare(
    out: StudyFolder,
    config_file: ConfigFile = None,
    vary: Annotated[list[str] | None, Option(metavar="KEY=A,B", help="An axis of the grid. Repeatable.")] = None,
    seeds: Annotated[int, Option(help="Seeds for each combination.")] = 3,
    no_train: Annotated[bool, Option("--no-train", help="Compare the menus alone.")] = False,
    settings: Settings = None,
    jobs: Jobs = None,
    scheduler: Scheduler = None,
    as_json: Json = False,
) -> None:
    """Run a grid of settings over seeds, with 95% intervals. Exits 1 if a run fails."""
    from entire.studies.comparison import run_comparison
    from entire.studies.grid import parse_axes
    from entire.studies.running import Runner

    config, runner = read_config(config_file, settings), Runner(out, jobs, scheduler, progress=True)
    with only_json(as_json):
        trials = run_comparison(config, parse_axes(vary or ()), seeds, runner, train=not no_train)
    _show_study(trials, [comparison_sheet(trials)], out, as_json)


def reproduce(
    out: StudyFolder,
    part: Annotated[
        list[str] | None, Option(help="figure2, table1, figure3, figure4a or figure4b. Repeatable.")
    ] = None,
    quick: Annotated[bool, Option("--quick", help="Short runs on the embedded digits.")] = False,
    data: Annotated[Path | None, Option(metavar="DIR", help="Holds mnist/, fashion-mnist/ and cifar-10/.")] = None,
    seeds: Annotated[int, Option(help="Seeds for the MLP's experiments.")] = 3,
    cifar_rounds: Annotated[int, Option(help="Rounds on CIFAR-10.")] = 60,
    jobs: Jobs = None,
    scheduler: Scheduler = None,
    as_json: Json = False,
) -> None:
    """Make the figures and the table of the ENTIRE paper."""
    from entire.studies.reproduce import Reproduction
    from entire.studies.running import Runner

    runner = Runner(out, jobs, scheduler, progress=True)
    parts, trials = Reproduction(runner, seeds, cifar_rounds, quick, data).run(part or ())
    _show_study(trials, [sheet for each in parts for sheet in each.sheets], out, as_json)


def _show_study(trials: Sequence[Trial], sheets: Sequence[Sheet], out: Path, as_json: bool) -> None:
    failed = sum(trial.error is not None for trial in trials)
    if as_json:
        show_json(
            {
                "groups": [asdict(group) for group in summarise(trials)],
                "runs": len(trials) - failed,
                "failed": failed,
            }
        )
    else:
        show(*sheets, f"The report and its figures are in {out}.")
    for line in failure_lines(trials):
        complain(line)
    raise typer.Exit(1 if failed else 0)
