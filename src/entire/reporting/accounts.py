"""A run's result and statement, as sentences, tables, CSV and JSON."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import fields
from decimal import Decimal
from operator import attrgetter
from typing import Any

from entire.core.arrays import map_shared
from entire.core.text import Sheet, counted, csv_of_columns, listed, money, number, percent, spread
from entire.ledger.result import Result
from entire.ledger.statement import Account, Statement
from entire.reporting.baselines import baseline_lines
from entire.reporting.quality import gain_lines

_AMOUNTS = ("earned", "held", "forfeited", "paid", "due")
_SHARES = ("accuracy", "balanced_accuracy")
_STOPS = {
    "completed": "Completed {rounds}.",
    "budget": "Stopped after {rounds}: the next could have cost more than the budget had left. The model is saved.",
    "stopped": "Stopped after {rounds}, as asked.",
    "converged": "Stopped after {rounds}: the model no longer improved. The rest of the budget is kept.",
    "diverged": (
        "The model diverged, so the run stopped after {rounds}. The last finite weights are saved, and accepted work "
        "is paid. Lower training.learning_rate or training.server_learning_rate, or set training.max_update_norm."
    ),
}


def _fields(record: Any) -> dict[str, Any]:
    return {field.name: getattr(record, field.name) for field in fields(record)}


def _column(accounts: Sequence[Account], name: str) -> list[Any]:
    return list(map(attrgetter(name), accounts))


def result_document(result: Result) -> dict[str, Any]:
    document = {name: value for name, value in _fields(result).items() if name != "statement"}
    lists = {name: [one.model_dump() for one in document[name]] for name in ("by_client", "baselines", "columns")}
    return document | lists | _exact(result, ("spent", "left"))


def statement_document(statement: Statement) -> dict[str, Any]:
    """A float keeps about 15 digits, so each amount also comes as exact text."""
    columns = {field.name: _column(statement.clients, field.name) for field in fields(Account)}
    columns |= {f"{name}_exact": map_shared("{:f}".format, columns[name]) for name in _AMOUNTS}
    columns |= {name: map_shared(float, columns[name]) for name in _AMOUNTS}
    clients = [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]
    return (
        _fields(statement)
        | {"clients": clients}
        | _exact(statement, ("spent", "budget", "held", "forfeited", "paid", "due", "left"))
    )


def _exact(record: Statement | Result, amounts: Sequence[str]) -> dict[str, str]:
    return {f"{name}_exact": f"{getattr(record, name):f}" for name in amounts}


def statement_csv(statement: Statement) -> bytes:
    names = [field.name for field in fields(Account)]
    columns = [(name, _column(statement.clients, name)) for name in names]
    currency = [statement.currency] * len(statement.clients)
    columns.insert(names.index("held"), ("currency", currency))  # Released columns keep their places.
    return csv_of_columns(dict(columns))


def payee(account: Account) -> str:
    return f"{account.name} ({account.client})" if account.name else account.client


def _figures(metrics: dict[str, float]) -> str:
    shown = {name: f"{value:.2%}" if name in _SHARES else number(value) for name, value in metrics.items()}
    return ", ".join(f"{name} {value}" for name, value in sorted(shown.items()))


def start_lines(result: Result) -> list[str]:
    when = "At round 0" if result.period == 1 else f"At the start of period {result.period}"
    return [f"{when}, before this training: {_figures(result.start_metrics)}."] if result.start_metrics else []


def stop_line(reason: str, rounds: int) -> str:
    return _STOPS[reason].format(rounds=counted(rounds, "round"))


def summary_lines(result: Result, *, always_left: bool = False) -> list[str]:
    currency = result.statement.currency
    lines = [stop_line(result.stop_reason, result.rounds_completed)]
    if result.period > 1:
        lines[0] += f" That ends period {result.period}; rounds, updates and money are counted over all periods."
    if result.best_round is not None:
        lines.append(f"The saved model is that of round {result.best_round:,}, the best on the validation examples.")
    if result.metrics:
        place = "the clients' held-out rows" if result.measured_at_clients else "the test set"
        lines.append(f"On {place}: {_figures(result.metrics)}.")
    lines += [*baseline_lines(result), *gain_lines(result)]
    lines.append(
        f"Spent {money(result.spent)} of {money(result.budget, currency)} on {counted(result.updates, 'update')}."
    )
    if always_left or result.stop_reason in ("stopped", "converged") or result.period > 1:
        lines.append(f"{money(result.left, currency)} is left, to keep or to spend on a further period.")
    if result.overspent:
        lines.append(f"That is {money(result.overspent, currency)} over the budget, which this run was not held to.")
    if result.scale < 1:
        lines.append(
            f"To fit the budget, invitations were made rarer, which scaled expected rewards by {result.scale:.4f}."
        )
    if result.missed or result.rejected:
        lines.append(
            f"Unpaid: {result.missed:,} missed and {result.rejected:,} rejected, which left "
            f"{money(result.unspent_by_dropouts, currency)} unspent."
        )
    lines += _screening_lines(result)
    if faulty := [account.name or account.client for account in result.statement.clients if account.rejected]:
        lines.append(f"Updates with NaN or the wrong form came from {listed(faulty)}.")
    if result.refused:
        lines.append(f"Replies refused as late, repeated, void or uninvited: {result.refused:,}.")
    if result.declined:
        lines.append(f"{counted(len(result.declined), 'client')} declined: {listed(result.declined)}.")
    if result.never_delivered:
        silent = result.never_delivered
        lines.append(f"{counted(len(silent), 'client')} signed and never delivered: {listed(silent)}.")
    if result.missing_data_share:
        lines.append(f"The model therefore lacks {percent(result.missing_data_share)} of the data.")
    present = [account for account in result.statement.clients if account.status != "left"]
    if unasked := [account for account in present if not account.invited]:
        share = sum(one.examples for one in unasked) / sum(one.examples for one in present)
        lines.append(
            f"{counted(len(unasked), 'client')} with {percent(share)} of the signed data drew no invitation: "
            f"{listed([account.name or account.client for account in unasked])}."
        )
    if epsilons := [account.epsilon for account in result.statement.clients if account.epsilon is not None]:
        lines.append(f"Clients' ε runs from {number(min(epsilons))} to {number(max(epsilons))}.")
        lines += [line for line in result.unchecked if "[privacy]" in line and line not in result.warnings]
    return lines


def _screening_lines(result: Result) -> list[str]:
    statement, lines = result.statement, []
    if result.failed:
        lines.append(f"The screen kept {counted(result.failed, 'update')} out of the model.")
    if suspended := [one.name or one.client for one in statement.clients if one.status == "suspended"]:
        lines.append(f"Suspended: {listed(suspended)}.")
    if waiting := [one.name or one.client for one in statement.clients if one.held]:
        lines.append(
            f"Besides what was spent, {money(result.held, statement.currency)} is held for {listed(waiting)}. "
            "`entire statement` says why, and `entire rule` decides."
        )
    if statement.forfeited:
        lines.append(f"Forfeited by ruling: {money(statement.forfeited, statement.currency)}.")
    return lines


def statement_sheet(statement: Statement, most: int | None = None, part: str = "") -> Sheet:
    """`part` says which client or span of time it is for, if not for all."""
    accounts, currency = statement.clients[:most], statement.currency
    pays_out = any(account.paid or account.due != account.earned for account in statement.clients)

    def shown(name: str, form: Callable[[Any], str]) -> list[str]:
        return map_shared(form, _column(accounts, name))

    cells = {
        "client": list(map(payee, accounts)),
        **({"status": _column(accounts, "status")} if statement.periods > 1 else {}),
        "level": shown("participation", number),
        "price": shown("price", number),
        **{name: shown(name, "{:,}".format) for name in ("invited", "delivered")},
        **{name: shown(name, money) for name in (("earned", "paid", "due") if pays_out else ("earned",))},
        **({"ε": shown("epsilon", number)} if accounts and accounts[0].epsilon is not None else {}),
    }
    rounds = counted(statement.rounds_completed, "round")
    if part:
        note = f"Total {money(statement.spent, currency)}, in {rounds}."
    else:
        note = f"Total {money(statement.spent)} of {money(statement.budget, currency)}, after {rounds}."
    note += " Prices are shown rounded."
    if statement.periods > 1:
        note += " Level and price are each client's latest."
    if pays_out:
        note += f" Paid out: {money(statement.paid)}. Due: {money(statement.due, currency)}."
    if statement.held:
        note += f" A further {money(statement.held, currency)} is held."
    if not statement.finished and not part:
        note += " The run is not finished, so these amounts may still rise."
    if len(accounts) < len(statement.clients):
        note += f" Showing the first {len(accounts)} of {len(statement.clients):,} clients; statement.csv has all."
    rows = list(zip(*cells.values(), strict=True))
    return Sheet(f"Statement {part}".rstrip(), list(cells), rows, note, text_columns=1 + ("status" in cells))


def holds_sheets(statement: Statement, most: int | None = None) -> list[Sheet]:
    """A table of the clients whose pay is held or forfeited or who are suspended, if there are any."""
    accounts = [one for one in statement.clients if one.held or one.forfeited or one.status == "suspended"]
    rows = [
        [payee(one), one.status, one.held_for or "", money(one.held), money(one.forfeited)] for one in accounts[:most]
    ]
    note = "Held pay counts against the budget. Only `entire rule` can take it from a client."
    if len(rows) < len(accounts):
        note += f" Showing the first {len(rows)} of {len(accounts):,} clients; statement.csv has all."
    columns = ["client", "status", "why it is held", "held", "forfeited"]
    return [Sheet("Held pay", columns, rows, note, text_columns=3)] if rows else []


def contracts_sheet(statement: Statement) -> Sheet:
    """The statement summed over the clients that signed the same contract."""
    groups: dict[tuple[float, float], list[Account]] = defaultdict(list)
    for account in statement.clients:
        groups[account.participation, account.price].append(account)
    contracts = sorted(groups, reverse=True)
    shown = {contracts[index]: groups[contracts[index]] for index in spread(len(contracts), 30)}
    rows = [
        [
            *map(number, contract),
            f"{len(group):,}",
            f"{sum(account.invited for account in group):,}",
            f"{sum(account.delivered for account in group):,}",
            money(sum((account.earned for account in group), Decimal(0))),
        ]
        for contract, group in shown.items()
    ]
    note = f"Showing {len(rows)} of {len(contracts):,} contracts." if len(rows) < len(contracts) else ""
    return Sheet("Statement by contract", ["level", "price", "clients", "invited", "delivered", "earned"], rows, note)
