"""What keeps a broker safe while nobody looks: scheduled backups, and warnings in good time."""

import os
import re
import time

from support import Feed, make_certificates, run, wait_until

LAST_BACKUP = "pssp_backup_last_success_time_seconds"


def with_backups(make_broker, **backups):
    broker = make_broker(start=False, metrics=True, storage={"backup_directory": "backups"}, backups=backups)
    folder = broker.folder / "backups"
    folder.mkdir()
    return broker, folder


def leave_file(folder, name, age_seconds):
    (folder / name).write_text("an earlier backup")
    os.utime(folder / name, (time.time() - age_seconds,) * 2)
    return name


def test_scheduled_backups_repeat_and_prune_only_their_own(make_broker):
    broker, folder = with_backups(make_broker, interval_seconds="1s", keep=2)
    others = {leave_file(folder, name, 86_400) for name in ("pssp-20200101T000000.000Z.db", "scheduled-x")}
    oldest = leave_file(folder, "scheduled-pssp-20200101T000000.000Z.db", 86_400)
    leave_file(folder, "scheduled-pssp-20200102T000000.000Z.db.draft", 60)  # A crash leaves this.
    began = int(time.time())
    broker.start()
    wait_until(lambda: not (folder / oldest).exists(), "the second backup to replace the oldest")
    wait_until(lambda: broker.metrics()[LAST_BACKUP] >= began, "the metric")
    assert broker.metrics()["pssp_backups_failed_total"] == 0

    broker.settings["backups"]["interval_seconds"] = "1d"
    broker.reload()
    wait_until(lambda: broker.call("backupStatus")["state"] == "done" and len(os.listdir(folder)) == 4, "it")
    broker.stop()
    assert others < set(os.listdir(folder))
    run("pssp-broker", "verify", "--file", max(folder.glob("scheduled-pssp-*.db")))


def test_backups_that_lack_damaged_messages_replace_each_other_and_no_good_one(make_broker):
    broker, folder = with_backups(make_broker)
    good = leave_file(folder, "scheduled-pssp-20200101T000000.000Z.db", 86_400)
    Feed(broker.start()).publish(b"a marker" + bytes(8192))
    for path in (broker.folder / "pssp.db-log").iterdir():
        if (place := path.read_bytes().find(b"a marker")) >= 0:
            with path.open("r+b") as file:
                file.seek(place)
                file.write(b"damage")
    broker.settings["backups"] = {"interval_seconds": 1, "keep": 1}
    broker.reload()
    first = wait_until(lambda: set(folder.glob("scheduled-*.db")) - {folder / good}, "a backup")
    wait_until(lambda: not min(first).exists(), "the next to replace it")
    assert (folder / good).exists()
    wait_until(lambda: broker.metrics()["pssp_backups_failed_total"], "the metric")


def test_a_restart_remembers_the_last_backup_and_makes_none_early(make_broker):
    broker, folder = with_backups(make_broker, interval_seconds="1d")
    recent = leave_file(folder, "scheduled-pssp-20200101T000000.000Z.db", 3600)
    broker.start()
    reported = wait_until(lambda: broker.metrics()[LAST_BACKUP], "the metric")
    assert reported == int((folder / recent).stat().st_mtime)
    assert broker.call("backupStatus")["state"] == "idle"

    broker.settings["backups"]["interval_seconds"] = "30m"
    broker.reload()
    wait_until(lambda: broker.call("backupStatus")["state"] == "done", "the backup that is now overdue")


def test_a_failing_schedule_is_counted_and_recovers(make_broker):
    broker, folder = with_backups(make_broker, interval_seconds=1)
    folder.rmdir()
    folder.write_text("no folder")
    broker.start()
    wait_until(lambda: broker.metrics()["pssp_backups_failed_total"], "a failure")
    assert broker.metrics()[LAST_BACKUP] == 0
    folder.unlink()
    folder.mkdir(exist_ok=True)
    wait_until(lambda: broker.metrics()[LAST_BACKUP], "a good backup")


def test_a_certificates_expiry_follows_a_reload(make_broker):
    began = time.time()
    broker = make_broker(tls=True, metrics=True)
    for days in (1, 20):
        expiry = broker.metrics()['pssp_certificate_expiry_time_seconds{listener="3"}']
        assert began - 1 <= expiry - days * 86_400 <= time.time()
        make_certificates(broker.folder, valid_days=20)
        broker.reload()


def test_an_advertised_address_must_be_in_the_certificate(make_broker):
    broker = make_broker(setup=False, tls=True)
    named = ("localhost", "127.0.0.1")
    for host in (*named, "127.0.0.2", "broker.example"):
        broker.settings["listeners"][2]["advertised_address"] = f"{host}:6689"
        is_warned_of = f"the certificate does not name {host}" in broker.offline("check-config").stderr
        assert is_warned_of == (host not in named)


def test_a_group_that_nothing_names_is_warned_of(make_broker):
    broker = make_broker(start=False)
    broker.add_offline("w", "--shared", "granted-offline=jobs", kind="worker")
    broker.settings["groups"] = [{"name": name} for name in ("audio-worker", "granted-offline", "workers")]
    warning = "names the group audio-worker, so its entry has no effect; did you mean audio-workers?"
    (line,) = broker.offline("check-config").stderr.splitlines()
    assert line.endswith(warning)
    assert warning in broker.start().wait_for_log("names the group")
    assert "its grants were not seen" in broker.offline("check-config").stderr

    mark = len(broker.log)
    broker.settings["groups"][0]["name"] = "unheard-of"
    broker.reload()
    broker.wait_for_log("names the group unheard-of", mark)
    assert "granted-offline," not in broker.log


def test_doctor_estimates_the_days_from_what_a_running_broker_has_stored(make_broker):
    broker = make_broker(retention={"max_bytes": "1GiB"})
    assert "no messages yet" in broker.offline("doctor").stdout
    began = time.time()
    Feed(broker).publish(*[bytes(1 << 19)] * 12)
    report = broker.offline("doctor").stdout
    mebibytes_a_day = float(re.search(r"growth: +([\d.]+) MiB a day", report)[1])
    # The 6 MiB count as a minute's worth, unless they took longer.
    assert 6 * 86_400 / max(60, time.time() - began) <= mebibytes_a_day <= 7.5 * 1440
    assert abs(float(re.search(r"the log holds: +([\d.]+) days", report)[1]) - 1024 / mebibytes_a_day) < 0.1
    assert re.search(r"the disk holds: +[\d.]+ days at this rate", report)
