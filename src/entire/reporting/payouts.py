"""A payout, for finance and for the terminal."""

from pathlib import Path
from typing import Any

from entire.accounts.payouts import Payout
from entire.reporting.text import counted, csv_bytes, money

_COLUMNS = ("payout", "date", "payee", "name", "amount", "currency")


def payout_csv(payout: Payout) -> bytes:
    shared = {"payout": payout.number, "date": f"{payout.time:%Y-%m-%d}", "currency": payout.currency}
    rows = (shared | {"payee": one.payee, "name": one.name, "amount": one.amount} for one in payout.payments)
    return csv_bytes(rows, _COLUMNS)


def payout_line(payout: Payout, file: Path) -> str:
    what = f"{money(payout.total, payout.currency)} to {counted(len(payout.payments), 'payee')}"
    if payout.is_new:
        return f"Recorded payout {payout.number}: {what}. Its list is in {file}."
    return f"Wrote payout {payout.number} of {payout.time:%Y-%m-%d} to {file}: {what}. Nothing new was recorded."


def payout_document(payout: Payout | None, file: Path) -> dict[str, Any]:
    if payout is None:
        return {"payout": None, "new": False, "payees": 0, "total": 0, "total_exact": "0"} | dict.fromkeys(
            ("file", "time", "currency")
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
    }
