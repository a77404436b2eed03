"""A throwaway certificate authority, and a server certificate from it."""

import datetime
import ipaddress
import ssl
from dataclasses import dataclass
from pathlib import Path

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.x509.oid import NameOID

from .config import unique, write_private


@dataclass
class Certificates:
    ca_file: Path
    certificate_file: Path
    private_key_file: Path


def trusting(ca_file: Path) -> ssl.SSLContext:
    """A client's context. These certificates are as plain as hand-made ones, which Python 3.13 refuses."""
    context = ssl.create_default_context(cafile=ca_file)
    context.verify_flags &= ~ssl.VERIFY_X509_STRICT
    return context


def _name(common_name: str) -> x509.Name:
    return x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, common_name)])


def _builder(
    subject: x509.Name, issuer: x509.Name, key: ec.EllipticCurvePrivateKey, valid_days: int
) -> x509.CertificateBuilder:
    now = datetime.datetime.now(datetime.timezone.utc)
    return (
        x509.CertificateBuilder()
        .subject_name(subject)
        .issuer_name(issuer)
        .public_key(key.public_key())
        .serial_number(x509.random_serial_number())
        .not_valid_before(now - datetime.timedelta(days=30))
        .not_valid_after(now + datetime.timedelta(days=valid_days))
    )


def make_certificates(folder: Path, host: str = "localhost", valid_days: int = 1) -> Certificates:
    """Writes ca.pem, server.pem and server.key. A certificate for localhost also names 127.0.0.1.

    Negative `valid_days` make one that has expired.
    """
    ca_key, server_key = (ec.generate_private_key(ec.SECP256R1()) for _ in range(2))
    ca_name = _name(unique("test-ca"))
    names: list[x509.GeneralName] = [x509.DNSName(host)]
    if host == "localhost":
        names.append(x509.IPAddress(ipaddress.ip_address("127.0.0.1")))
    ca = _builder(ca_name, ca_name, ca_key, 30).add_extension(x509.BasicConstraints(True, None), True)
    server = _builder(_name(host), ca_name, server_key, valid_days)
    server = server.add_extension(x509.SubjectAlternativeName(names), False)

    pem = serialization.Encoding.PEM
    folder.mkdir(parents=True, exist_ok=True)
    files = Certificates(folder / "ca.pem", folder / "server.pem", folder / "server.key")
    files.ca_file.write_bytes(ca.sign(ca_key, hashes.SHA256()).public_bytes(pem))
    files.certificate_file.write_bytes(server.sign(ca_key, hashes.SHA256()).public_bytes(pem))
    key_pem = server_key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    write_private(files.private_key_file, key_pem)
    return files
