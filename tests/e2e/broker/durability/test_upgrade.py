"""A database of schema version 1, which has no delivery grants, is served by this release."""

import contextlib
import sqlite3

from support import Principal, broadcast_grant

# As that version wrote it, so it is not taken from the product.
VERSION_1 = """
PRAGMA application_id = 0x50535350;
PRAGMA user_version = 1;
CREATE TABLE principals (id INTEGER PRIMARY KEY AUTOINCREMENT, client_id TEXT NOT NULL UNIQUE,
  username TEXT NOT NULL, kind TEXT NOT NULL, password_hash TEXT NOT NULL, created_ms INTEGER NOT NULL);
CREATE TABLE filters (principal INTEGER NOT NULL REFERENCES principals ON DELETE CASCADE,
  action TEXT NOT NULL, filter TEXT NOT NULL, PRIMARY KEY (principal, action, filter)) WITHOUT ROWID;
CREATE TABLE audit (id INTEGER PRIMARY KEY AUTOINCREMENT, at_ms INTEGER NOT NULL, actor TEXT NOT NULL,
  action TEXT NOT NULL, target TEXT NOT NULL, outcome TEXT NOT NULL, detail TEXT NOT NULL);
INSERT INTO principals VALUES (1, 'recorder', 'recorder', 'device', '', 1),
  (2, 'web', 'web', 'service', '', 1);
INSERT INTO filters VALUES (1, 'subscribe', 'commands/1'), (2, 'publish', 'commands/+'),
  (2, 'subscribe', 'audio/#'), (2, 'subscribe', 'status/+');
INSERT INTO audit VALUES (1, strftime('%s') * 1000, 'old', 'provisionPrincipal', 'recorder', 'ok', '');
"""


def test_every_subscribe_filter_gains_a_broadcast_grant(make_broker):
    donor, broker = make_broker(start=False), make_broker(setup=False)
    with contextlib.closing(sqlite3.connect(donor.database)) as database:
        password_hash = database.execute("SELECT password_hash FROM principals").fetchone()
    with contextlib.closing(sqlite3.connect(broker.database)) as database, database:
        database.executescript(VERSION_1)
        database.execute("UPDATE principals SET password_hash = ?", password_hash)
    recorder, web = (Principal(name, name, donor.admin.password) for name in ("recorder", "web"))

    broker.start().connect(web).publish("commands/1", "record")
    broker.restart()
    assert broker.connect(recorder).subscribe("commands/1").next().payload == b"record"
    management = broker.manage()
    assert management.items("listAudit")[-1]["actor"] == "old"
    assert {item["clientId"]: item["deliveryGrants"] for item in management.items("listPrincipals")} == {
        "recorder": [broadcast_grant("commands/1")],
        "web": [broadcast_grant("audio/#"), broadcast_grant("status/+")],
    }
    broker.stop()
    with contextlib.closing(sqlite3.connect(broker.database)) as database:
        assert database.execute("PRAGMA user_version").fetchone() == (2,)
