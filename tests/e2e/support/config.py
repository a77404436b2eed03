"""The parts of a test broker's configuration file."""

import itertools
import json
import os
import socket
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Iterable

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from . import crypto
from .wire import Json

# All of one width, so that names sort as they were made and none begins with another.
_serial = itertools.count(100_000)


def unique(prefix: str) -> str:
    """A name, or topic level, that no other test in this process has."""
    return f"{prefix}-{next(_serial)}"


def shared_grant(group: str, topic_filter: str) -> Json:
    return {"filter": topic_filter, "mode": "shared", "shareGroup": group}


def broadcast_grant(topic_filter: str) -> Json:
    return {"filter": topic_filter, "mode": "broadcast"}


class ReservedPort:
    """A loopback port that stays ours across restarts of its listener.

    The kernel gives a bound port to nobody else, yet lets a second SO_REUSEADDR socket listen on it.
    """

    def __init__(self) -> None:
        self._socket = socket.socket()
        self._socket.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        self._socket.bind(("127.0.0.1", 0))
        self.number: int = self._socket.getsockname()[1]
        self.address = f"127.0.0.1:{self.number}"

    def release(self) -> None:
        self._socket.close()


@dataclass
class Service:
    """A caller of the management plane. `entry` holds the other keys of its allowed_services table."""

    id: str
    entry: Json
    key: Ed25519PrivateKey = field(default_factory=Ed25519PrivateKey.generate)

    def table(self) -> Json:
        public_key = crypto.base64url(crypto.public_bytes(self.key))
        return {"service_id": self.id, "enabled": True, "ed25519_public_key": public_key, **self.entry}


def unrestricted_service(groups: Iterable[str]) -> Service:
    """May grant any filter without `#` of up to four levels, with or without a leading slash."""
    shapes = ["/".join(levels) for depth in range(1, 5) for levels in itertools.product("*+", repeat=depth)]
    patterns = shapes + ["/" + shape for shape in shapes]
    return Service(
        "tests",
        {
            "permissions": [
                "principal.provision",
                "principal.delete",
                "message.erase",
                "broker.inspect",
                "broker.operate",
            ],
            "allow_narrowable_grants": True,
            "principal_kinds": ["device", "worker", "service"],
            "client_id_patterns": ["*"],
            "username_patterns": ["*"],
            "allowed_delivery_modes": ["broadcast", "shared"],
            "allowed_share_groups": sorted(set(groups)),
            "publish_topic_patterns": patterns,
            "subscribe_topic_patterns": patterns + ["$dead/*", "$dead/+", "$presence/*", "$presence/+"],
        },
    )


def to_toml(table: Json, path: str = "") -> str:
    """Scalars and arrays of them are written as JSON, which TOML reads alike. None leaves a key out."""

    def is_table_array(value: Any) -> bool:
        return isinstance(value, list) and bool(value) and isinstance(value[0], dict)

    keys, tables = "", ""
    for name, value in table.items():
        if isinstance(value, dict):
            tables += f"\n[{path}{name}]\n" + to_toml(value, f"{path}{name}.")
        elif is_table_array(value):
            tables += "".join(f"\n[[{path}{name}]]\n" + to_toml(item, f"{path}{name}.") for item in value)
        elif value is not None:
            keys += f"{name} = {json.dumps(value, ensure_ascii=False)}\n"
    return keys + tables


def write_private(path: Path, content: bytes) -> Path:
    with open(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600), "wb") as file:
        file.write(content)
    return path
