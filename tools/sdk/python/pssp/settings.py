"""Where to connect and as whom: profiles and the PSSP_MANAGEMENT_* variables."""

import base64
import os
import re
import tomllib
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, Mapping, Sequence

from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from cryptography.hazmat.primitives.serialization import load_pem_private_key

from .errors import ConfigurationError

_MAX_FILE_BYTES = 65536
_NAME = re.compile(r"[A-Za-z0-9._:@-]{1,128}")
# The last character of 32 bytes has two bits to spare, which are 0.
_PIN = re.compile(r"\s*([A-Za-z0-9_-]{42}[AEIMQUYcgkosw048])=?\s*", re.ASCII)
_ADDRESS = re.compile(r"\s*(?:\[([\w.:%-]+)\]|([\w.-]+)):0*([0-9]{1,5})\s*", re.ASCII)
_REQUIRED_KEYS = ("address", "client_id", "username", "password")
_OPTIONAL_KEYS = ("security", "pins", "ca_file", "server_name")


def invalid(message: str) -> ConfigurationError:
    return ConfigurationError("invalid_configuration", message)


def check_name(what: str, value: str) -> None:
    if not _NAME.fullmatch(value):
        raise invalid(f"{what} must be 1 to 128 of A-Z a-z 0-9 . _ - : @")


def decode_pins(what: str, pins: Sequence[str]) -> list[bytes]:
    matches = [match for pin in pins if (match := _PIN.fullmatch(pin))]
    if not pins or len(matches) < len(pins):
        raise invalid(f"{what} must hold one or more public keys, each 43 characters of base64url")
    return [base64.urlsafe_b64decode(match[1] + "=") for match in matches]


def split_address(address: str) -> tuple[str, int]:
    match = _ADDRESS.fullmatch(address)
    if not match or not 1 <= int(match[3]) <= 65535:
        raise invalid("address must be host:port, or [host]:port for IPv6")
    return match[1] or match[2], int(match[3])


def _read_small_file(path: Path) -> bytes:
    try:
        with path.open("rb") as file:
            content = file.read(_MAX_FILE_BYTES + 1)
    except OSError as error:
        raise invalid(f"cannot read {path}: {error.strerror}") from None
    if len(content) > _MAX_FILE_BYTES:
        raise invalid(f"{path} is larger than {_MAX_FILE_BYTES} bytes")
    return content


@dataclass(frozen=True, kw_only=True)
class Profile:
    """A data-plane address, the way to trust it, and one principal's credentials."""

    address: str
    client_id: str
    username: str
    password: str = field(repr=False)
    security: Literal["aes-only", "tls", "plaintext"] = "aes-only"
    pins: Sequence[str] = ()
    ca_file: str | None = None
    server_name: str | None = None

    def __post_init__(self) -> None:
        split_address(self.address)
        check_name("client_id", self.client_id)
        check_name("username", self.username)
        if not self.password:
            raise invalid("password is missing")
        if self.security not in ("aes-only", "tls", "plaintext"):
            raise invalid('security must be "aes-only", "tls" or "plaintext"')
        if self.security == "aes-only":
            decode_pins("pins", self.pins)
        elif self.pins:  # Whoever wrote one down believes that it is checked.
            raise invalid('pins applies only to security = "aes-only"')
        if self.security != "tls" and (self.ca_file or self.server_name):
            raise invalid('ca_file and server_name apply only to security = "tls"')

    @staticmethod
    def load(path: str | os.PathLike[str]) -> "Profile":
        """Reads a profile file. A relative `ca_file` starts at its folder."""
        file = Path(path)
        content = _read_small_file(file)
        try:
            values = tomllib.loads(content.decode("utf-8-sig"))
            _check_profile_keys(values)
            if "ca_file" in values:
                values["ca_file"] = str(file.absolute().parent / values["ca_file"])
            return Profile(**values)
        except UnicodeDecodeError:
            raise invalid(f"{file}: not UTF-8 text; save it as UTF-8") from None
        except (tomllib.TOMLDecodeError, RecursionError) as error:
            raise invalid(f"{file}: not valid TOML: {error}") from None
        except ConfigurationError as error:
            raise invalid(f"{file}: {error.message}") from None


def _check_profile_keys(values: Mapping[str, Any]) -> None:
    for key, value in values.items():
        if key not in _REQUIRED_KEYS + _OPTIONAL_KEYS:
            raise invalid(f"unknown key {key!r}")
        if key == "pins":
            if not isinstance(value, list) or not all(isinstance(pin, str) for pin in value):
                raise invalid("pins must be an array of strings")
        elif not isinstance(value, str):
            raise invalid(f"{key} must be a string")
        elif not value:
            raise invalid(f"{key} must not be empty")
    for key in _REQUIRED_KEYS:
        if key not in values:
            raise invalid(f"{key} is missing")


@dataclass(frozen=True, kw_only=True)
class ManagementSettings:
    """A management listener and one service's identity. `timeout` is in seconds."""

    host: str
    port: int
    service_id: str
    private_key: Ed25519PrivateKey = field(repr=False)
    pins: Sequence[str]
    timeout: float = 15.0

    def __post_init__(self) -> None:
        check_name("service_id", self.service_id)
        decode_pins("pins", self.pins)

    @staticmethod
    def from_environment(environment: Mapping[str, str] = os.environ) -> "ManagementSettings":
        """Reads PSSP_MANAGEMENT_*. Several pins are separated by commas."""

        def text(suffix: str, default: str = "") -> str:
            value = environment.get(f"PSSP_MANAGEMENT_{suffix}", "").strip() or default
            if not value:
                raise invalid(f"PSSP_MANAGEMENT_{suffix} is not set")
            return value

        def number(suffix: str, default: int, most: int) -> int:
            value = text(suffix, str(default))
            if not re.fullmatch(r"[0-9]{1,9}", value) or not 1 <= int(value) <= most:
                raise invalid(f"PSSP_MANAGEMENT_{suffix} must be a whole number from 1 to {most}")
            return int(value)

        pins = [pin.strip() for pin in text("BROKER_PUBLIC_KEY").split(",")]
        decode_pins("PSSP_MANAGEMENT_BROKER_PUBLIC_KEY", pins)
        return ManagementSettings(
            host=text("HOST", "127.0.0.1").strip("[]"),
            port=number("PORT", 6690, 65535),
            service_id=text("SERVICE_ID"),
            private_key=_load_service_key(Path(text("PRIVATE_KEY_FILE"))),
            pins=pins,
            timeout=number("TIMEOUT_MS", 15000, 3_600_000) / 1000,
        )


def _load_service_key(path: Path) -> Ed25519PrivateKey:
    problem = invalid(f"{path} is not an unencrypted Ed25519 private key in PKCS#8 PEM")
    try:
        key = load_pem_private_key(_read_small_file(path), password=None)
    except (ValueError, TypeError, UnsupportedAlgorithm):
        raise problem from None
    if not isinstance(key, Ed25519PrivateKey):
        raise problem
    return key
