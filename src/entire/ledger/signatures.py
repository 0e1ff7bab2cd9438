"""Signed JSON objects. The `signature` covers every other field, the signer's `key` among them.

Each kind is signed with a `purpose` of its own, so that a signature is good for nothing else.
"""

import base64
import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from cryptography.exceptions import InvalidSignature, UnsupportedAlgorithm
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey
from cryptography.hazmat.primitives.serialization import load_ssh_public_key

from entire.core.errors import InputError
from entire.ledger.keys import key_text

_MOST_BYTES = 2**25


def signed(fields: Mapping[str, Any], key: Ed25519PrivateKey, purpose: str) -> dict[str, Any]:
    fields = {**fields, "key": key_text(key.public_key())}
    return {**fields, "signature": base64.b64encode(key.sign(canonical(fields, purpose))).decode()}


def is_intact(document: Mapping[str, Any], purpose: str) -> bool:
    """Whether its own `key` signed it. Whose key that is, the caller must check."""
    fields = dict(document)
    try:
        signature = base64.b64decode(written := fields.pop("signature"))
        key = load_ssh_public_key(fields["key"].encode())
        if not isinstance(key, Ed25519PublicKey) or base64.b64encode(signature).decode() != written:
            return False
        key.verify(signature, canonical(fields, purpose))
    except (InvalidSignature, UnsupportedAlgorithm, KeyError, ValueError, TypeError, AttributeError):
        return False
    return True


def parsed(text: str | bytes) -> dict[str, Any] | None:
    """None unless it is one JSON object."""
    try:
        document = json.loads(text, object_pairs_hook=_without_repeats)
    except (ValueError, RecursionError):
        return None
    return document if isinstance(document, dict) else None


def read_signed(path: Path, purpose: str, noun: str) -> dict[str, Any]:
    """`noun` says what the file should be."""
    try:
        with path.open("rb") as file:
            document = parsed(file.read(_MOST_BYTES))
    except OSError as error:
        raise InputError(f"Cannot read the {noun} {path}: {error.strerror}. Check the name.") from None
    if document is None:
        raise InputError(f"{path} is no {noun}, or was damaged or altered. Ask for the file again.")
    if not is_intact(document, purpose):
        raise InputError(f"{path} does not match its signature: the {noun} was altered. Ask for the file again.")
    return document


def canonical(fields: Mapping[str, Any], purpose: str) -> bytes:
    return f"{purpose}\n{json.dumps(fields, sort_keys=True, separators=(',', ':'))}".encode()


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """A reader would see the first of two values, and the signature cover the last."""
    if len(fields := dict(pairs)) < len(pairs):
        raise ValueError
    return fields
