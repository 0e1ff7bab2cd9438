"""The folder that the console was started on: its tables and its runs. A request can name these, and no other path."""

import itertools
import re
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from tempfile import TemporaryDirectory
from urllib.parse import quote, urlencode

from entire.config.editing import edited
from entire.config.loading import load_config
from entire.config.schema import Config
from entire.console.jobs import OWN_FOLDER, Job
from entire.contracts.money import amount
from entire.core.errors import InputError, StorageError
from entire.core.files import make_folder, write_whole
from entire.core.text import money
from entire.data.files import TABLE_SUFFIXES, matches
from entire.ledger.bookkeeper import read_books, read_on
from entire.ledger.books import Books
from entire.ledger.folder import has_run, is_home
from entire.ledger.roster import Launch, Roster

CONFIG, PROGRAMME = "entire.toml", "run"


@dataclass(frozen=True)
class Upload:
    """A file from the browser. Its name is only a suggestion."""

    name: str
    content: bytes

    @property
    def plain_name(self) -> Path:
        """Without folders, and without what a file system or a pattern would read."""
        path = Path(re.sub(r"[^\w .()+-]", "_", re.split(r"[/\\]", self.name)[-1]).strip(" .-") or "table")
        return Path(path.stem[:50] + path.suffix[:10])

    @contextmanager
    def lying_in(self, folder: Path) -> Iterator[Path]:
        """As a file, for the time of the block. A message about it names no more than its name."""
        make_folder(folder)
        with TemporaryDirectory(prefix=".upload-", dir=folder) as place:
            write_whole(path := Path(place, self.plain_name), self.content)
            try:
                yield path
            except InputError as error:
                raise InputError(str(error).replace(str(path), path.name)) from None


@dataclass
class Workspace:
    """`invitation` is the file on the command line, if one was named.

    Pages are made one at a time, under `viewing`. While an action `is_writing` to a ledger, they show the books as
    they were: SQLite would share a reader's read-only index with a writer in the same process.
    """

    folder: Path
    invitation: Path | None = None
    viewing: threading.Lock = field(default_factory=threading.Lock)
    is_writing: bool = False
    _runs: dict[Path, "Run"] = field(default_factory=dict)

    @classmethod
    def at(cls, path: Path) -> "Workspace":
        """An invitation gets a home beside it."""
        path = path.resolve()
        return cls(path.with_name(f"{path.stem}-home"), path) if path.is_file() else cls(path)

    @property
    def config_file(self) -> Path:
        return self.folder / CONFIG

    @property
    def config(self) -> Config:
        return edited(self.config_file, {}).config

    @property
    def opened_invitation(self) -> Path:
        """Where an uploaded invitation lies until it is answered."""
        return self.folder / OWN_FOLDER / "invitation.json"

    @property
    def is_partners(self) -> bool:
        return bool(self.invitation) or is_home(self.folder) or self.opened_invitation.exists()

    @property
    def is_run(self) -> bool:
        return _holds_a_run(self.folder)

    @property
    def is_project(self) -> bool:
        """An operator's folder, with her settings and her runs in it."""
        return not (self.is_run or self.is_partners)

    @property
    def is_blank(self) -> bool:
        return not (self.is_partners or self.config_file.exists() or self.runs())

    def runs(self) -> dict[str, "Run"]:
        """By name: the folder itself if it is a run's, and else those in it."""
        inner = [self.folder] if self.is_run else [] if self.is_partners else self._subfolders()
        return {one.name: self._runs.setdefault(one, Run(self, one)) for one in inner if _holds_a_run(one)}

    def tables(self) -> list[str]:
        """Those in the folder or one level down, as a configuration would name them."""
        own = {one.folder for one in self.runs().values()} | {self.folder / OWN_FOLDER}
        folders = [self.folder, *(one for one in self._subfolders() if one not in own)]
        files = (file for folder in folders for file in matches(".", folder))
        return [
            file.relative_to(self.folder).as_posix()
            for file in files
            if file.suffix.lower() in TABLE_SUFFIXES and not file.is_symlink()
        ]

    def keep(self, upload: Upload) -> str:
        """Store a table, and return its name. Another file of that name stays as it is."""
        name = upload.plain_name
        if name.suffix.lower() not in TABLE_SUFFIXES:
            raise InputError(f"{name} is no table. Upload a CSV, .xlsx or Parquet file.")
        for number in itertools.count(1):
            path = self.folder / (name if number == 1 else name.with_stem(f"{name.stem}-{number}"))
            if not (path.exists() or path.is_symlink()):
                write_whole(path, upload.content)
            if path.is_file() and not path.is_symlink() and path.read_bytes() == upload.content:
                break
        return path.name

    def _subfolders(self) -> list[Path]:
        found = (one for one in self.folder.glob("[!.]*") if one.is_dir() and not one.is_symlink())
        return sorted(found, key=lambda one: (len(one.name), one.name))


def _has_roster(folder: Path) -> bool:
    return (roster := Roster(folder)).has_partners or roster.launch() is not None


def _holds_a_run(folder: Path) -> bool:
    """Also one that nobody has signed for yet."""
    return has_run(folder) or _has_roster(folder) or Job(folder, "run").process is not None


@dataclass
class Run:
    """A simulation's or a programme's folder. Its books are read once, and then followed."""

    workspace: Workspace
    folder: Path
    _books: Books | None = None

    @cached_property
    def url(self) -> str:
        return f"/runs/{quote(self.folder.name, safe='')}"

    def address(self, page: str, partner: str) -> str:
        return f"{self.url}{page}?{urlencode({'name': partner})}"

    @property
    def job(self) -> Job:
        """What runs its rounds."""
        return Job(self.folder, "run")

    @property
    def stopper(self) -> Job:
        return Job(self.folder, "stop")

    @property
    def roster(self) -> Roster:
        return Roster(self.folder)

    def books(self) -> Books | None:
        if self._books and self.workspace.is_writing:
            return self._books
        known, self._books = self._books, None
        if has_run(self.folder):
            try:
                self._books = read_on(self.folder, known) if known else read_books(self.folder)
            except StorageError:  # It may have been restored or migrated meanwhile.
                self._books = read_books(self.folder)
        return self._books

    @property
    def is_real(self) -> bool:
        return _has_roster(self.folder) or bool((books := self.books()) and books.is_real)

    @property
    def is_served(self) -> bool:
        return self.job.is_running or bool((process := self.roster.presence().process) and process.is_alive)

    @property
    def launch(self) -> Launch:
        if (launch := self.roster.launch()) is None:
            raise InputError(
                "The console does not know this programme's settings. It learns them when `entire invite` or "
                "`entire serve` is run once on this folder. A Flower app is started with `flwr run`."
            )
        return launch

    @property
    def config_file(self) -> Path | None:
        return (file := self.launch.config) and (self.folder / file).resolve()

    @property
    def config(self) -> Config:
        """The settings with which the server would start now."""
        return load_config(self.config_file, self.launch.settings)

    def serve(self) -> None:
        launch, file = self.launch, self.config_file
        options = [f"--set={setting}" for setting in launch.settings]
        options += [f"--{name}={self.folder / path}" for name, path in launch.tables.items()]
        self.job.start("serve", *([file] if file else []), "--out", self.folder, *options)

    def money(self, units: int) -> str:
        assert self._books
        return money(amount(units, self._books.opened.decimals), self._books.opened.currency)
