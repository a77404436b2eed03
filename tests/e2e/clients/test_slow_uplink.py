"""Python and Node behind a link that takes their bytes slowly. tests/unit/client has the same for C++."""

import json
import socket
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from support import DEADLINE_SECONDS, Type
from support.wire import frame, json_frame

KEEP_ALIVE_SECONDS = 3
SIP_BYTES = 64 << 10
UPLOAD_BYTES = 32 << 20  # Half of it is still more than the kernel holds.


@pytest.fixture
def listener(stack):
    server = stack.enter_context(socket.create_server(("127.0.0.1", 0)))
    server.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, SIP_BYTES)
    server.settimeout(DEADLINE_SECONDS)
    return server


@pytest.mark.slow
@pytest.mark.parametrize("language", ["python", "node"], indirect=True)
def test_a_connection_is_alive_while_an_upload_that_holds_up_its_pings_advances(
        make_driver, listener, tmp_path):
    profile = tmp_path / "profile.toml"
    profile.write_text(f'address = "127.0.0.1:{listener.getsockname()[1]}"\nsecurity = "plaintext"\n'
                       'client_id = "c"\nusername = "u"\npassword = "p"\n')
    # Encoding this holds the interpreter's lock, so no PING may be waiting for its answer meanwhile.
    upload = json.dumps({"id": 0, "do": "publish", "topic": "t", "payloads": ["00" * UPLOAD_BYTES], "qos": 0})
    client = make_driver()
    connecting = client.start("connect", profile=str(profile), keepAliveSeconds=KEEP_ALIVE_SECONDS)
    with listener.accept()[0] as link, ThreadPoolExecutor() as pool:
        link.settimeout(DEADLINE_SECONDS)
        assert link.recv(SIP_BYTES)  # CONNECT
        link.sendall(json_frame(Type.CONNACK, {
            "connectionId": "1", "keepAliveSeconds": KEEP_ALIVE_SECONDS, "maxPayloadBytes": UPLOAD_BYTES,
            "maxUnackedPublishes": 1, "maxUnackedBytes": 1}))
        client.result(connecting)
        pool.submit(client.tell, upload)
        ping = frame(Type.PING)
        while link.recv(len(ping), socket.MSG_WAITALL) == ping:
            link.sendall(frame(Type.PONG))

        # The first half takes at least three keepalive periods, in which no PING is answered.
        received = 0
        while received < UPLOAD_BYTES // 2:
            sip = link.recv(SIP_BYTES)
            assert sip, f"the client hung up after {received} bytes"
            received += len(sip)
            time.sleep(3 * KEEP_ALIVE_SECONDS * len(sip) / (UPLOAD_BYTES // 2))

        # An upload that has stopped is no sign of life, so the client dials again.
        listener.accept()[0].close()
