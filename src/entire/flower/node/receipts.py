"""A node's receipts: each is checked as it comes, and then kept."""

import logging
import os
from pathlib import Path

from entire.core.errors import InputError
from entire.core.files import given_path
from entire.flower import messages
from entire.flower.node.settings import NodeConfig, NodeSettingError
from entire.ledger.keys import fingerprint, read_public_key
from entire.ledger.receipt_file import ReceiptError, Signed, add_line, last_receipt, read_line

_log = logging.getLogger("flwr.entire")


def keep(notice: messages.Notice, config: NodeConfig) -> messages.Standing:
    """Raises unless the operator signed it, so that no work is done on a mere word."""
    path, line = _receipts_file(config), notice.receipt or ""
    try:
        signed = read_line(line).signed if line.isprintable() else None
    except ReceiptError as error:
        raise InputError(f"The server's receipt {error}.") from None
    if signed is None:
        raise InputError("The server's notice is unsigned.")
    last = last_receipt(path) if path else None
    _check(signed, last.signed if last else None, trusted_key(config))
    standing = messages.Standing.model_validate_json(line)
    _log.info("entire: %s", standing.model_dump_json(exclude_none=True))
    if path:
        add_line(path, line)
    return standing


def check_keeping(config: NodeConfig) -> None:
    """With an unreadable key or no place for its receipts, a node would sign and then refuse every invitation."""
    trusted_key(config)
    if path := _receipts_file(config):
        place = path if path.exists() else path.resolve().parent
        if path.is_dir() or not os.access(place, os.W_OK) or (place != path and not place.is_dir()):
            raise NodeSettingError(
                "receipts", f"is {str(path)!r}, which cannot be written. Name a file in a folder that exists."
            )


def _receipts_file(config: NodeConfig) -> Path | None:
    return given_path(str(config["receipts"])) if "receipts" in config else None


def trusted_key(config: NodeConfig) -> str | None:
    try:
        return read_public_key(str(config["operator_key"])) if "operator_key" in config else None
    except InputError as error:
        raise NodeSettingError("operator_key", f"is unusable. {error}") from None


def _check(signed: Signed, last: Signed | None, key: str | None) -> None:
    """Without the operator's `key`, the one that signed this run's earlier receipts is trusted."""
    same_run = last is not None and last.programme == signed.programme
    if (key := key or (last.key if last and same_run else None)) and signed.key != key:
        raise InputError(f"The receipt is signed by the key {fingerprint(signed.key)}, and not by {fingerprint(key)}.")
    if last and not same_run:
        _log.warning("entire: this receipt is of another ledger than the last: a new run, or a rewritten one.")
    elif last and signed.contradicts(last) and not signed.precedes(last):
        _log.error("entire: this receipt contradicts the last, so the ledger was rolled back or rewritten. Keep both.")
