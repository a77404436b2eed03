"""A relay on loopback that does with each event whatever the test says."""

import asyncio
import json
import threading

import websockets


class ScriptedRelay:
    """`script(event)` returns the events to deliver to its recipient, or the reason for a refusal."""

    def __init__(self, script):
        self.published = []
        self._script = script
        self._subscribers = {}
        self._loop = asyncio.new_event_loop()
        self._server = self._loop.run_until_complete(self._listen())
        self.url = f"ws://127.0.0.1:{self._server.sockets[0].getsockname()[1]}"
        self._thread = threading.Thread(target=self._loop.run_forever)

    def __enter__(self):
        self._thread.start()
        return self

    def __exit__(self, *_):
        self._run(self._close())
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()

    def inject(self, recipient, *events):
        self._run(self._deliver(recipient, events))

    def _run(self, coroutine):
        asyncio.run_coroutine_threadsafe(coroutine, self._loop).result()

    async def _listen(self):
        return await websockets.serve(self._serve, "127.0.0.1", 0, close_timeout=1)

    async def _close(self):
        self._server.close()
        await self._server.wait_closed()

    async def _deliver(self, recipient, events):
        for event in events:
            socket, subscription = self._subscribers[recipient]
            try:
                await socket.send(json.dumps(["EVENT", subscription, event]))
            except websockets.ConnectionClosed:
                return

    async def _serve(self, socket):
        async for text in socket:
            verb, subject, *rest = json.loads(text)
            if verb == "REQ":
                self._subscribers[rest[0]["#p"][0]] = socket, subject
                await socket.send(json.dumps(["EOSE", subject]))
                continue
            self.published.append(subject)
            result = self._script(subject)
            refused = isinstance(result, str)
            await socket.send(json.dumps(["OK", subject["id"], not refused, result if refused else ""]))
            await self._deliver(subject["tags"][0][1], [] if refused else result)
