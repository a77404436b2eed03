"""`pssp admin import`."""

import csv
import json
import re
import stat

import pytest

from support import Principal, Service, unique, wait_until

from .support import Admin, pssp


def read_passwords(path):
    """Each cell of the CSV is a formula that a spreadsheet shows as text."""
    with path.open(newline="") as file:
        rows = [[re.fullmatch('="(.*)"', cell)[1] for cell in row] for row in list(csv.reader(file))[1:]]
    return [Principal(*row) for row in rows]


@pytest.fixture
def fleet(tmp_path):
    return tmp_path / "fleet.csv"


@pytest.fixture
def passwords(tmp_path):
    return tmp_path / "passwords.csv"


def test_a_spreadsheet_is_imported_once(admin, broker, feed, fleet, passwords):
    names = [f"00{unique('7')}", unique("-1e"), unique("in-the-field")]
    in_the_field = broker.provision(names[2], "device")
    rows = [f"{name};Device;\"{feed.topic}; {feed.root}/b\";{feed.root}/commands;Küche" for name in names]
    text = "\r\n".join(["Our fleet;;;;", "", "Client ID;Kind;Publish;Subscribe;Room", *rows, ";;;;"])
    fleet.write_text(text, "utf-16")
    command = ["import", fleet, "--passwords-out", passwords]
    assert "--encoding" in admin.refusal(*command)
    command += ["--encoding", "UTF-16"]
    assert 'row 3: the column "Room"' in admin.refusal(*command)
    command += ["--ignore-column", "room"]
    assert admin.json(*command, "--dry-run")["created"] == 2 and not passwords.exists()

    result = pssp("admin", *command, "--json", variables=admin.variables)
    assert json.loads(result.stdout) == {"created": 2, "importedBefore": 0, "existing": [names[2]]}
    assert "created 2 of 2" in result.stderr and stat.S_IMODE(passwords.stat().st_mode) == 0o600
    assert admin.json(*command) == {"created": 0, "importedBefore": 2, "existing": [names[2]]}
    principals = read_passwords(passwords)
    assert [principal.client_id for principal in principals] == names[:2]
    for principal in principals:
        assert principal.password not in result.stdout + result.stderr
        broker.connect(principal).publish(f"{feed.root}/b", "x")
    broker.connect(in_the_field)
    assert sorted(path.name for path in fleet.parent.glob("passwords*")) == ["passwords.csv"]


def test_json_lines_in_and_out(admin, broker, feed, tmp_path):
    fleet, passwords, name = tmp_path / "fleet.jsonl", tmp_path / "passwords.jsonl", unique("worker")
    grants = [{"filter": feed.filter, "mode": "shared", "shareGroup": "workers"}]
    entry = {"clientId": name, "kind": "worker", "subscribeTopics": [feed.filter], "deliveryGrants": grants}
    fleet.write_text(json.dumps(entry))
    for expected in ("Created 1 principal\n", "Imported before: 1"):
        assert expected in admin.text("import", fleet, "--passwords-out", passwords)
    worker = broker.connect(Principal.from_json(json.loads(passwords.read_text())))
    worker.subscribe(feed.filter, shareGroup="workers")


def test_a_row_outside_the_entry_stops_all_of_the_file(make_broker, fleet, passwords):
    entry = {"permissions": ["principal.provision"], "principal_kinds": ["device"],
             "client_id_patterns": ["ox-*"], "username_patterns": ["*"], "publish_topic_patterns": ["d/{id}"]}
    service = Service("web", entry)
    broker = make_broker(services=[service])
    fleet.write_text("client_id,publish\nox-1,d/1\nox-2,d/1\n\nother,\n")
    variables = broker.management_environment(service)
    result = pssp("admin", "import", fleet, "--kind", "device", "--passwords-out", passwords,
                  variables=variables, status=1)
    assert re.findall(r"row (\d+): management_not_authorized", result.stderr) == ["3", "5"]
    assert "nothing was imported" in result.stderr and not passwords.exists()
    assert broker.call("listPrincipals", kind="device")["items"] == []


def test_passwords_go_to_no_file_but_its_own(admin, broker, fleet, passwords):
    name = unique("device")
    fleet.write_text(f"client_id,kind\n{name},device\n")

    def complaint(*flags):
        return pssp("admin", "import", fleet, *flags, variables=admin.variables, status=1).stderr

    assert "--passwords-out" in complaint()
    passwords.write_text("")
    passwords.chmod(0o640)
    assert "chmod 600" in complaint("--passwords-out", passwords)
    fleet.chmod(0o600)
    assert "name a new file" in complaint("--passwords-out", fleet)
    assert fleet.read_text() == f"client_id,kind\n{name},device\n"
    assert broker.call("listPrincipals", clientId=name)["items"] == []


def test_an_interrupted_import_goes_on(make_broker, start, fleet, passwords):
    broker, names = make_broker(), [f"device-{number}" for number in range(60)]
    admin = Admin(broker)
    fleet.write_text("\n".join(["client_id", *names]))
    command = ["import", fleet, "--kind", "device", "--passwords-out", passwords]
    running = start("admin", *command, variables=admin.variables)
    wait_until(passwords.exists, "the file of passwords")
    running.kill()
    admin.text(*command)

    # The worst moment: the broker has made them, and half a line has reached the disk.
    whole = passwords.read_text().splitlines(keepends=True)
    passwords.write_text("".join(whole[:41]) + whole[41][:20])
    passwords.with_name("passwords.csv.pending").write_text("".join(name + "\n" for name in names[30:]))
    assert admin.json(*command) == {"created": 20, "importedBefore": 40, "existing": []}
    principals = read_passwords(passwords)
    assert [principal.client_id for principal in principals] == names
    for principal in principals[38:43]:
        broker.connect(principal)
