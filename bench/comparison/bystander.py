"""What heavy work in the broker costs an unrelated QoS 1 publisher: its latency without that work, then with.

The heavy work's own clients share the generator's CPU with the bystander, so they run only when it is idle.
"""

import json
import os
import signal
import subprocess
import time
from contextlib import contextmanager
from typing import Callable, Iterator

from .runs import CHUNK_BYTES, WARM_UP_SECONDS, Case, Report, Runner
from .servers import DEVICES, Failure, Pssp, Server, output_of

# It sleeps between its messages, to leave the CPU to the other clients.
BYSTANDER = "--qos 1 --prefix quiet --rate 2000 --spin 0 --window 65535".split()
# Time for it to start and log in, after which its warm-up begins.
START_SECONDS = 0.1
REST_SECONDS = 4
CHUNKS = f"--qos 1 --prefix bulk --subscribers 0 --payload {CHUNK_BYTES} --window 512".split()
CHUNKS_PER_SECOND = 1000
COMMANDS_EACH = 30
# A tenth of it, which is the most that retention keeps, is 179 bytes for each command.
FULL_LOG_BYTES = 512 << 20
BACKED_UP_BYTES = 256 << 20
READERS = 128
# Twice what the broker keeps in memory.
LARGE_MESSAGES = "--qos 1 --prefix bulk --payload 1048576 --messages 32".split()

IsWatching = Callable[[], bool]


class Scene:
    def __init__(self, runner: Runner, server: Server) -> None:
        assert isinstance(server, Pssp)
        self.runner = runner
        self.server = server
        self.seconds = 4 * runner.seconds

    def in_background(self, *load: object) -> list[str]:
        return ["chrt", "--idle", "0", *self.runner.generator(*load, *self.server.arguments())]

    def store(self, *load: object) -> None:
        output_of(self.runner.generator(*load, *self.server.arguments()))

    def admin(self, *arguments: str) -> str:
        command = ["chrt", "--idle", "0", self.runner.bed.tools / "pssp", "admin", *arguments, "--json"]
        return output_of(self.runner.beside_generator(command), self.server.management_environment())

    def watch(self, work: Callable[[IsWatching], None] = lambda _: None) -> Report:
        """The bystander's report. `work` begins when its warm-up is over."""
        timing = ["--warm-up", WARM_UP_SECONDS, "--seconds", self.seconds]
        command = ahead_of_others(self.runner.generator(*BYSTANDER, *timing, *self.server.arguments()))
        with running(command) as bystander:
            time.sleep(START_SECONDS + WARM_UP_SECONDS)
            work(lambda: bystander.poll() is None)
            return report_of(bystander)

    def rest(self) -> None:
        """A disk may stay slow after many writes, which would flatter the second measurement."""
        os.sync()
        time.sleep(REST_SECONDS)

    def watch_beside_chunks(self, work: Callable[[IsWatching], None] = lambda _: None) -> Report:
        timing = ["--warm-up", WARM_UP_SECONDS, "--seconds", self.seconds]
        with running(self.in_background(*CHUNKS, "--rate", CHUNKS_PER_SECOND, *timing)) as chunks:
            report = self.watch(work)
            report_of(chunks)
        return report

    def commands_known(self, device: int) -> int:
        """Those that are kept for it, and those that it will be told were lost."""
        listed = json.loads(self.admin("cursors", "--client-id", f"bench-device-{device}"))
        return sum(cursor["backlog"] + cursor["gapMessages"] for cursor in listed)


def ahead_of_others(command: list[str]) -> list[str]:
    """Linux lets even an idle-class process finish its time slice, which would count as the broker's latency.

    Only a real-time one goes first at once, and only root may start that.
    """
    return ["chrt", "--fifo", "1", *command] if os.geteuid() == 0 else command


@contextmanager
def running(command: list[str]) -> Iterator[subprocess.Popen[str]]:
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as process:
        try:
            yield process
        finally:
            process.kill()


def report_of(process: subprocess.Popen[str]) -> Report:
    output, complaint = process.communicate()
    if process.returncode != 0:
        raise Failure(complaint.strip())
    report: Report = json.loads(output)
    return report


def contrast(without: Report, during: Report) -> Report:
    if during["unsent"] or without["unsent"]:
        raise Failure("the bystander could not send all of its messages")
    slowdown = during["microseconds"]["99"] / without["microseconds"]["99"]
    return {"without": without["microseconds"], "during": during["microseconds"], "slowdown": slowdown}


def retention(runner: Runner, server: Server, case: Case) -> Report:
    """A steady stream of chunks runs both times. The second time the log is full, and loses its oldest part.

    If the case has devices, that part is their commands, which have to be kept.
    """
    scene = Scene(runner, server)
    if case.setup.devices:
        commands = ["--stem", "bench-device-", "--topics", DEVICES, "--messages", DEVICES * COMMANDS_EACH]
        scene.store("--qos", 1, "--subscribers", 0, "--payload", 32, *commands)
    still_to_come = int(CHUNKS_PER_SECOND * (scene.seconds + 2 * WARM_UP_SECONDS))
    scene.store(*CHUNKS, "--messages", max(FULL_LOG_BYTES // CHUNK_BYTES - still_to_come, 1))
    scene.rest()
    without = scene.watch_beside_chunks()

    def limit_the_log(_: IsWatching) -> None:
        scene.server.configure("retention", f"max_bytes = {FULL_LOG_BYTES}")
        scene.server.signal(signal.SIGHUP)

    during = scene.watch_beside_chunks(limit_the_log)
    stored = scene.server.metric("pssp_storage_bytes")
    if stored > FULL_LOG_BYTES * 17 / 16:
        raise Failure(f"retention had not done its work: the log still has {stored:,.0f} bytes")
    for device in (0, DEVICES // 2, DEVICES - 1) if case.setup.devices else ():
        if (known := scene.commands_known(device)) != COMMANDS_EACH:
            raise Failure(f"the broker accounts for {known} of device {device}'s {COMMANDS_EACH} commands")
    return {**contrast(without, during), "lost": scene.server.metric("pssp_messages_lost_total")}


def backup(runner: Runner, server: Server, case: Case) -> Report:
    scene = Scene(runner, server)
    scene.store(*CHUNKS, "--messages", BACKED_UP_BYTES // CHUNK_BYTES)
    scene.rest()

    def back_up(is_watching: IsWatching) -> None:
        while is_watching():
            scene.admin("backup")

    return contrast(scene.watch(), scene.watch(back_up))


def beside_readers(scene: Scene, readers: Scene) -> Report:
    readers.store(*LARGE_MESSAGES, "--subscribers", 0)
    readers.rest()

    def read(is_watching: IsWatching) -> None:
        while is_watching():
            output_of(readers.in_background("replay", *LARGE_MESSAGES, "--subscribers", READERS))

    return contrast(scene.watch(), scene.watch(read))


def catching_up(runner: Runner, server: Server, case: Case) -> Report:
    scene = Scene(runner, server)
    return beside_readers(scene, scene)


def catching_up_elsewhere(runner: Runner, server: Server, case: Case) -> Report:
    """What the machine alone does to the bystander: the readers have a second broker, in the idle class."""
    folder = server.folder / "other"
    folder.mkdir()
    other = runner.prepare(case, folder)
    try:
        other.start()
        assert other.process
        output_of(["chrt", "--all-tasks", "--idle", "--pid", 0, other.process.pid])
        return beside_readers(Scene(runner, server), Scene(runner, other))
    finally:
        other.kill()
