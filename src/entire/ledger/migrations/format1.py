"""Format 1, whose rows were changed in place and had no hashes, as the entries and arrays of today's format."""

import itertools
import json
import math
import sqlite3
from collections import defaultdict
from collections.abc import Iterator, Mapping
from datetime import UTC, datetime
from fractions import Fraction
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy

from entire.contracts.money import Terms
from entire.core.arrays import Array
from entire.core.weights import split
from entire.ledger import entries
from entire.ledger.database import DamageError, check_pages
from entire.ledger.folder import LEDGER, MODEL, PREPROCESSING
from entire.ledger.journal import Ledger
from entire.ledger.state import MODEL_FILE

_TABLES = ("facts", "terms", "invitations", "refusals", "rounds", "state")


def last_written(folder: Path) -> datetime:
    """Format 1 kept no times, so this one stands for all."""
    return datetime.fromtimestamp(max(path.stat().st_mtime for path in folder.glob(f"{LEDGER}*")), UTC)


def convert(old: sqlite3.Connection, ledger: Ledger, folder: Path, time: datetime, *, in_place: bool = False) -> None:
    """Call it inside a transaction of the empty `ledger`. If that is `in_place` of the old tables, they are dropped."""
    reader, model = _Reader(old, folder), {}
    history = reader.checked_entries()
    for name, array in reader.arrays():
        if in_place:
            old.execute("DELETE FROM state WHERE name = ?", (name,))  # Its pages are used again at once.
        ledger.state[name] = array
        if name.startswith("model/"):
            model[name] = array
    if "model/parameters" not in model:
        raise DamageError("its training state lacks the model")
    for entry in history:
        ledger.append(entry, time)
    opened, last = history[0], history[-1]
    assert isinstance(opened, entries.Opened)
    if isinstance(last, entries.PeriodClosed) and (content := _model_file(folder, opened, model)):
        ledger.state.write_file(MODEL_FILE, content)
    for table in _TABLES if in_place else ():
        old.execute(f"DROP TABLE {table}")


class _Reader:
    """Format 1 has no checksums, so only what it stores twice can be checked."""

    def __init__(self, connection: sqlite3.Connection, folder: Path) -> None:
        self._connection, self._folder = connection, folder

    def checked_entries(self) -> list[entries.Entry]:
        check_pages(self._connection)  # An index holds a second copy of each name.
        pages, size = (self._connection.execute(f"PRAGMA page_{what}").fetchone()[0] for what in ("count", "size"))
        if (length := (self._folder / LEDGER).stat().st_size) % size:
            raise DamageError(f"it is cut short, at {length:,} of {pages * size:,} bytes")
        try:
            return list(self._entries())
        except (LookupError, ValueError, TypeError, AttributeError, ZeroDivisionError) as error:
            raise DamageError(f"its rows do not fit together ({error!r:.100})") from error

    def arrays(self) -> Iterator[tuple[str, Array]]:
        for (name,) in self._connection.execute("SELECT name FROM state").fetchall():
            query = "SELECT dtype, shape, data FROM state WHERE name = ?"
            try:
                dtype, shape, data = self._connection.execute(query, (name,)).fetchone()
                array = np.frombuffer(data, dtype).reshape(json.loads(shape))
            except (ValueError, TypeError, SyntaxError) as error:
                raise DamageError(f"the training state's array {name!r:.80} is unreadable") from error
            yield name, array

    def _entries(self) -> Iterator[entries.Entry]:
        facts = {name: json.loads(value) for name, value in self._connection.execute("SELECT name, value FROM facts")}
        contracts, encoding = facts["settings"]["contracts"], self._folder / PREPROCESSING
        yield entries.Opened(
            origin=facts["origin"],
            currency=contracts["currency"],
            decimals=contracts["currency_decimals"],
            tensors={name: entries.TensorForm(shape=form[0], trained=form[1]) for name, form in facts["model"].items()},
            encoding=_stored_encoding(encoding) if facts["origin"] == "command" and "metrics" in facts else None,
            project=entries.Project(absolute=facts["folder"]),
            versions=facts["versions"],
            migrated_from=1,
        )
        yield _period(facts)
        yield self._sign_up(facts)
        yield from self._rounds(diverged=facts.get("stop_reason") == "diverged")
        if "metrics" in facts:
            yield entries.PeriodClosed(stop_reason=facts["stop_reason"], metrics=facts["metrics"])

    def _sign_up(self, facts: dict[str, Any]) -> entries.SignedUp:
        query = "SELECT position, client, examples, participation, reward, price FROM terms ORDER BY position"
        positions, clients, examples, *columns = zip(*self._connection.execute(query), strict=True)
        if list(positions) != list(range(len(positions))):
            raise DamageError("a client's terms are missing")
        contracts = list(zip(*columns, strict=True))
        places = {contract: place for place, contract in enumerate(dict.fromkeys(contracts))}
        epsilons = dict(facts["privacy"]["epsilons"]) if facts["privacy"] else {}
        return entries.SignedUp(
            terms=[Terms(level, reward, Fraction(price), epsilons.get(level)) for level, reward, price in places],
            clients=list(clients),
            picks=[places[contract] for contract in contracts],
            examples=list(examples),
            payees={client: entries.Payee(name=name, public_key=key) for client, (name, key) in facts["nodes"].items()},
            declined=facts["declined"],
            scale=facts["scale"],
        )

    def _rounds(self, *, diverged: bool) -> Iterator[entries.Entry]:
        attempts: dict[int, dict[int, list[Any]]] = defaultdict(dict)
        rows = self._connection.execute("SELECT round, attempt, position, outcome, reason, pay FROM invitations")
        for (number, attempt), group in itertools.groupby(rows, key=lambda row: row[:2]):
            attempts[number][attempt] = [row[2:] for row in group]
        refusals = defaultdict(list)
        for number, client, reason in self._connection.execute("SELECT round, client, reason FROM refusals"):
            refusals[number].append(entries.Refusal(client=client, reason=reason))
        query = "SELECT round, attempt, invited, accepted, pay, seconds, metrics FROM rounds ORDER BY round"
        committed = self._connection.execute(query).fetchall()
        for number, attempt, invited, accepted, pay, seconds, metrics in committed:
            own = attempts.pop(number, {})
            outcomes = own.setdefault(attempt, [])  # A round without invitees left no rows.
            yield from _invitations(number, own)
            paid, unpaid = {}, defaultdict(list)
            for position, outcome, reason, instalment in outcomes:
                if outcome == "accepted":
                    paid[position] = instalment
                else:
                    unpaid[outcome, reason].append(position)
            if (len(outcomes), len(paid), sum(paid.values())) != (invited, accepted, pay):
                raise DamageError(f"the invitations of round {number} do not add up to its totals")
            yield entries.RoundEnded(
                round=number,
                attempt=attempt,
                delivered=list(paid),
                pay=list(paid.values()),
                unpaid=[entries.Unpaid(outcome=key[0], reason=key[1], indexes=own) for key, own in unpaid.items()],
                refusals=refusals[number],
                metrics=json.loads(metrics),
                seconds=seconds,
                stop_reason="diverged" if diverged and number == len(committed) else None,
            )
        for number, own in attempts.items():
            if any(outcome not in ("open", "void") for rows in own.values() for _, outcome, _, _ in rows):
                raise DamageError(f"round {number} has outcomes but no record")
            yield from _invitations(number, own)


def _invitations(number: int, attempts: dict[int, list[Any]]) -> Iterator[entries.Invited]:
    for attempt in sorted(attempts):
        yield entries.Invited(round=number, attempt=attempt, indexes=[row[0] for row in attempts[attempt]])


def _period(facts: dict[str, Any]) -> entries.PeriodOpened:
    settings, menu = facts["settings"], facts["menu"]
    training = settings["training"]
    training["reference_steps"] = facts["mean_steps"] if training["equalise_steps"] else None
    settings["screening"] = {"enabled": False}  # Its clients signed for pay without conditions.
    by_type, on_offer = (
        columns and entries.Items(participation=columns[0], reward=columns[1])
        for columns in (menu["by_type"], menu["on_offer"])
    )
    return entries.PeriodOpened(
        added=facts["budget_units"],
        capped=facts["capped"],
        rounds=training["rounds"],
        settings=settings,
        menus=[entries.OfferedMenu.model_validate(menu | {"by_type": by_type, "on_offer": on_offer})],
        noise=facts["privacy"]["noise"] if facts["privacy"] else 0,
        data_digest=facts["fingerprint"],
        warnings=facts["warnings"],
    )


def _stored_encoding(path: Path) -> Any:
    """Format 1 kept the encoding in this file alone. Without it, resuming fits the encoding again."""
    try:
        encoding = json.loads(path.read_bytes())
    except (OSError, ValueError):
        return None
    return encoding if isinstance(encoding, dict) else None


def _model_file(folder: Path, opened: entries.Opened, state: Mapping[str, Array]) -> bytes | None:
    """A finished run's saved model. Format 1 does not say which tensors are tied, so those need the file."""
    shapes = {name: tuple(form.shape) for name, form in opened.tensors.items() if form.trained}
    parameters = state.get("model/average", state["model/parameters"])
    if sum(map(math.prod, shapes.values())) != len(parameters):
        return None
    tensors = split(parameters, shapes)
    for name, array in state.items():
        if name.startswith(("model/buffers/", "model/frozen/")):
            tensors[name.split("/", 2)[2]] = array
    if _holds(folder / MODEL, tensors):
        return (folder / MODEL).read_bytes()
    return safetensors.numpy.save(tensors) if tensors.keys() == opened.tensors.keys() else None


def _holds(path: Path, tensors: Mapping[str, Array]) -> bool:
    """Whether the file has these values, in the types of the model that wrote it."""
    try:
        saved = safetensors.numpy.load_file(path)
        return all((saved[name] == array.astype(saved[name].dtype)).all() for name, array in tensors.items())
    except (OSError, KeyError, TypeError, ValueError, safetensors.SafetensorError):
        return False
