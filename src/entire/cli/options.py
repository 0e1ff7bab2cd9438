"""Arguments and options that several commands share."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from entire.cli.terminal import warn
from entire.config.loading import load_config
from entire.config.schema import Config

ConfigFile = Annotated[Path | None, Argument(metavar="[CONFIG]", help="A TOML file; without one, the defaults.")]
RunFolder = Annotated[Path, Argument(metavar="DIR", help="The run's folder.")]
Settings = Annotated[list[str] | None, Option("--set", metavar="KEY=VALUE", help="Change one setting. Repeatable.")]
Json = Annotated[bool, Option("--json", help="Print one JSON object and nothing else.")]
Force = Annotated[bool, Option("--force", help="Overwrite a file that exists.")]

DecimalMark = Annotated[str | None, Option("--decimal", help="The table's decimal mark: '.' or ','.")]
Delimiter = Annotated[str | None, Option(help="The table's column separator.")]
Encoding = Annotated[str, Option(help="The table's text encoding.")]
HeaderRow = Annotated[int | None, Option(min=0, help="The header's row; 0 if there is none.")]
SheetName = Annotated[str | None, Option("--sheet", help="The sheet of an .xlsx file.")]

StudyFolder = Annotated[Path, Option("--out", metavar="DIR", help="The study's folder; finished runs in it are kept.")]
Jobs = Annotated[int | None, Option(min=1, max=1024, help="Runs at a time; by default, one a core.")]
Scheduler = Annotated[str | None, Option(metavar="ADDRESS", help="Run on this Dask cluster.")]


def read_config(config_file: Path | None, settings: list[str] | None) -> Config:
    if config_file is None and Path("entire.toml").is_file():
        warn(["Using the defaults. To use entire.toml, name it on the command line."])
    return load_config(config_file, settings or ())
