"""A run's keys: the Ed25519 key that signs receipts, and the secret behind draws that nobody may foresee."""

import base64
import hashlib
import secrets
from pathlib import Path

from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives import serialization as forms
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey
from cryptography.hazmat.primitives.asymmetric.types import PublicKeyTypes

from entire.core.errors import InputError, StorageError
from entire.core.files import given_path, write_whole
from entire.core.randomness import Randomness
from entire.ledger.folder import PUBLIC_KEY, SECRET, SIGNING_KEY

_MOST_BYTES = 2**16
_BYTES = 32


def signing_key(folder: Path, own: Path | None) -> Ed25519PrivateKey:
    """The operator's `own`, or else one that the run's folder keeps. Its public half is written beside the ledger."""
    kept, public = folder / SIGNING_KEY, folder / PUBLIC_KEY
    if own is None and not kept.exists():
        if public.exists():
            raise StorageError(
                f"{kept} is missing, and partners know receipts by that key. Restore it from a backup, or name it "
                "as federation.signing_key."
            )
        content = Ed25519PrivateKey.generate().private_bytes(
            forms.Encoding.PEM, forms.PrivateFormat.OpenSSH, forms.NoEncryption()
        )
        write_whole(kept, content)
    key = read_private_key(own or kept)
    if not public.exists():
        write_whole(public, key_text(key.public_key()) + "\n")
    elif read_public_key(public) != key_text(key.public_key()):
        raise InputError(f"{own or kept} is not the key of {public}, by which partners know receipts. Use that one.")
    return key


def read_private_key(path: Path) -> Ed25519PrivateKey:
    content = _content(path)
    load = forms.load_ssh_private_key if b"OPENSSH" in content else forms.load_pem_private_key
    try:
        key: object = load(content, None)
    except (ValueError, TypeError, UnsupportedAlgorithm):
        key = None
    if not isinstance(key, Ed25519PrivateKey):
        raise InputError(
            f'{path} is no Ed25519 private key without a passphrase. Make one with `ssh-keygen -t ed25519 -N ""`.'
        )
    return key


def read_public_key(source: Path | str) -> str:
    """From a file, or from a line as in operator.pub. Returns that line."""
    is_line = str(source).startswith("ssh-")
    content = str(source).encode() if is_line else _content(given_path(source))
    content = content.removeprefix(b"\xef\xbb\xbf").strip()
    try:
        key: object = (forms.load_pem_public_key if content.startswith(b"---") else forms.load_ssh_public_key)(content)
    except (ValueError, UnsupportedAlgorithm):
        key = None
    if not isinstance(key, Ed25519PublicKey):
        raise InputError(f"{source!s:.100} is no Ed25519 public key. Give the operator's {PUBLIC_KEY}.")
    return key_text(key)


def key_text(key: PublicKeyTypes) -> str:
    """As a line of OpenSSH."""
    return key.public_bytes(forms.Encoding.OpenSSH, forms.PublicFormat.OpenSSH).decode()


def fingerprint(public_key: str) -> str:
    """Of an OpenSSH public key, as `ssh-keygen -l` prints it."""
    digest = hashlib.sha256(base64.b64decode(public_key.split()[1])).digest()
    return "SHA256:" + base64.b64encode(digest).decode().rstrip("=")


def _content(path: Path) -> bytes:
    try:
        with path.open("rb") as file:
            return file.read(_MOST_BYTES)
    except OSError as error:
        raise InputError(f"Cannot read the key {path}: {error.strerror}. Check the name.") from None


def create_secret(folder: Path) -> str:
    """Returns its mark, by which the ledger knows it again."""
    write_whole(folder / SECRET, secrets.token_hex(_BYTES))
    return _mark(read_secret(folder, None))


def keep_or_renew_secret(folder: Path, mark: str | None) -> str:
    """Between periods a lost secret can be replaced, since no draw is ever made twice. Returns its mark."""
    try:
        return _mark(read_secret(folder, mark))
    except StorageError:
        return create_secret(folder)


def read_secret(folder: Path, mark: str | None) -> Randomness:
    try:
        secret = Randomness(bytes.fromhex((folder / SECRET).read_text()))
    except (OSError, ValueError):
        secret = Randomness(b"")
    if len(secret.key) != _BYTES or mark not in (None, _mark(secret)):
        raise StorageError(
            f"{folder / SECRET} is missing or damaged, and the run needs it to go on. Restore it from a backup."
        )
    return secret


def _mark(secret: Randomness) -> str:
    return f"{secret.seed('mark'):x}"
