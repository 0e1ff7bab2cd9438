"""The server's TLS certificate. It signs itself, and partners pin it from their invitations."""

import ipaddress
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from pathlib import Path

from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat

from entire.config.schema import host_and_port
from entire.core.errors import StorageError
from entire.core.files import make_folder, write_whole

_DAY, _LIFE = timedelta(days=1), timedelta(days=3650)


def ensure_certificate(certificate: Path, key_file: Path, address: str) -> None:
    """For the host of `address`, and for loopback."""
    if certificate.exists():
        if not key_file.exists():
            raise StorageError(f"{key_file} is missing, and partners know the server by it. Restore it from a backup.")
        return
    host, _ = host_and_port(address) or ("localhost", 0)
    own: x509.GeneralName = x509.DNSName(host)
    with suppress(ValueError):
        own = x509.IPAddress(ipaddress.ip_address(host))
    names = dict.fromkeys([own, x509.IPAddress(ipaddress.ip_address("127.0.0.1"))])
    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.now(UTC)
    name = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, "entire")])
    made = (
        x509.CertificateBuilder(name, name, key.public_key(), x509.random_serial_number(), now - _DAY, now + _LIFE)
        .add_extension(x509.SubjectAlternativeName(names), critical=False)
        .add_extension(x509.BasicConstraints(ca=True, path_length=0), critical=True)
        .sign(key, hashes.SHA256())
    )
    make_folder(key_file.parent)
    write_whole(key_file, key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption()))
    write_whole(certificate, made.public_bytes(Encoding.PEM))
