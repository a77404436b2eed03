"""Rebuilds recordings from their chunks. Usage: worker.py PROFILE WORKER_ID FOLDER

The group dispatches by topic, so a device's chunks come one at a time and in order, whichever worker gets
them. Delivery is at least once, so writing a chunk again must change nothing.
"""

import asyncio
import os
import re
import sys
from pathlib import Path

import pssp


def store(chunk: pssp.Message, folder: Path) -> None:
    name = f"{chunk.topic.split('/')[3]}-{chunk.headers['recording']}"
    if not re.fullmatch(r"[\w-]{1,200}", name):
        raise ValueError(f"{name!r} cannot be a file's name")
    finished, partial = folder / f"{name}.wav", folder / f"{name}.part"
    if finished.exists():
        return
    at, size = int(chunk.headers["at"]), int(chunk.headers["size"])
    with open(os.open(partial, os.O_WRONLY | os.O_CREAT, 0o600), "wb") as file:
        if at > file.seek(0, os.SEEK_END):
            raise ValueError(f"{name} lacks the bytes before {at}")
        file.seek(at)
        file.write(chunk.payload)
        file.flush()
        os.fsync(file.fileno())  # The acknowledgement says that the broker may forget it.
    if at + len(chunk.payload) == size:
        partial.rename(finished)
    print(at + len(chunk.payload), flush=True)


async def main(profile: str, worker_id: str, folder: str) -> None:
    async with pssp.Client(profile, wait_for_broker=True) as client:
        chunks = await client.subscribe("/api/devices/+/audio/chunks", worker_id=worker_id)
        print("ready", flush=True)
        async for chunk in chunks:
            with chunk.handling():
                store(chunk, Path(folder))


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
