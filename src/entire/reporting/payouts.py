"""A payout, for finance and for the terminal."""

from collections.abc import Sequence
from operator import attrgetter
from pathlib import Path
from typing import Any

from entire.core.text import counted, csv_of_columns, money
from entire.ledger.payouts import Payout

_WITHOUT_IDS = ("payout", "date", "payee", "name", "amount", "currency")
_COLUMNS = (*_WITHOUT_IDS, "run_id", "payment_id", "paid_to_date")


def payout_csv(payout: Payout, columns: Sequence[str] = _COLUMNS) -> bytes:
    shared = {"payout": payout.number, "date": f"{payout.time:%Y-%m-%d}", "currency": payout.currency}
    own = {"payee": "payee", "name": "name", "amount": "amount", "payment_id": "id", "paid_to_date": "paid_to_date"}
    table = {name: [value] * len(payout.payments) for name, value in (shared | {"run_id": payout.run_id}).items()}
    table |= {name: list(map(attrgetter(field), payout.payments)) for name, field in own.items()}
    return csv_of_columns({name: table[name] for name in columns})


def is_list_of(payout: Payout, content: bytes) -> bool:
    """Also as it was written for a ledger of format 2, or a payout that was cut off then would get a second file."""
    return any(content == payout_csv(payout, columns) for columns in (_COLUMNS, _WITHOUT_IDS))


def payout_line(payout: Payout, file: Path) -> str:
    what = f"{money(payout.total, payout.currency)} to {counted(len(payout.payments), 'payee')}"
    if payout.is_new:
        return f"Recorded payout {payout.number}: {what}. Its list is in {file}."
    return f"Wrote payout {payout.number} of {payout.time:%Y-%m-%d} to {file}: {what}. Nothing new was recorded."


def payout_document(payout: Payout | None, file: Path) -> dict[str, Any]:
    if payout is None:
        return {"payout": None, "new": False, "payees": 0, "total": 0, "total_exact": "0"} | dict.fromkeys(
            ("file", "time", "currency", "run_id")
        )
    return {
        "payout": payout.number,
        "new": payout.is_new,
        "payees": len(payout.payments),
        "total": payout.total,
        "total_exact": f"{payout.total:f}",
        "file": str(file),
        "time": payout.time.isoformat(),
        "currency": payout.currency,
        "run_id": payout.run_id,
    }
