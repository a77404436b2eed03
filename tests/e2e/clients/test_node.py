"""What only the Node client has: loops, callbacks, events and its buffer."""

import json

import pytest

from support import Feed, unique

from .support import NODE_SDK, silent_address

pytestmark = pytest.mark.usefixtures("node_built")

PRELUDE = """
import assert from "node:assert/strict";
import { once } from "node:events";
import { setTimeout as sleep } from "node:timers/promises";
import * as pssp from "pssp";
const { profile, filter, topic } = JSON.parse(process.env.TEST);
const go = async () => { await once(process.stdin, "data"); process.stdin.destroy(); };
"""


@pytest.fixture
def node(launch, broker, feed):
    """Starts a script, which must end by itself: a closed client leaves no timer or socket behind."""
    def start(script, profile=None, feed=feed, **variables):
        test = {"profile": str(profile or broker.profile(feed.owner)), "filter": feed.filter,
                "topic": feed.topic}
        return launch("node", "--input-type=module", "-e", PRELUDE + script, cwd=NODE_SDK,
                      TEST=json.dumps(test), **variables)

    return start


def test_a_loop_acknowledges_only_by_coming_back(node, feed):
    node("""
        const client = await pssp.connect(profile);
        const subscription = await client.subscribe(filter, { workerId: "w", backoffMs: [10, 10] });
        await client.publish(topic, '{"job": 1}');
        await assert.rejects(async () => { for await (const _ of subscription) throw new Error(); });
        for await (const _ of subscription) break;
        for await (const message of subscription) {
          assert.deepEqual([message.attempt, message.json()], [3, { job: 1 }]);
          void client.drain();
        }
        assert.equal(await client.closed(), undefined);
    """).finish()
    feed.wait_for_cursor(backlog=0, inflight=0)


def test_a_message_listener_that_rejects_refuses_the_message(node, feed):
    node("""
        const client = await pssp.connect(profile);
        const errors = [];
        client.on("error", (error) => errors.push(error.message));
        client.on("message", async (name, payload, message) => {
          await sleep(1);
          if (message.attempt < 3) throw new Error(`${name} ${payload}`);
          void client.drain();
        });
        const subscription = await client.subscribe(filter, { workerId: "w", backoffMs: [10, 10] });
        await assert.rejects(subscription[Symbol.asyncIterator]().next(), pssp.InvalidRequestError);
        await client.publish(topic, "work");
        await client.closed();
        assert.deepEqual(errors, [`${topic} work`, `${topic} work`]);
    """).finish()
    feed.wait_for_cursor(backlog=0, inflight=0)


@pytest.mark.slow
def test_long_callbacks_keep_their_messages_and_a_drain_waits_for_them(node, make_broker):
    feed = Feed(make_broker(groups=[{"name": "slow", "ack_timeout_seconds": 2}]))
    group = feed.group("slow")
    feed.publish("one", "two", "three")
    worker = node("""
        const client = await pssp.connect(profile);
        const told = go();
        const callback = async (message) => { console.log(message.string()); await told; await sleep(50); };
        await client.subscribe(filter, { group: "slow", concurrency: 2, callback });
        await told;
        await client.drain();
    """, feed.broker.profile(group.principal), feed)
    worker.wait_for("two")
    colleague = group.join()
    (third,) = colleague.consume(1)
    assert (third.payload, third.redelivered) == (b"three", False)
    colleague.expect_quiet(3)
    worker.tell("")
    assert worker.finish() == ["one", "two"]
    feed.wait_for_cursor(backlog=0, inflight=0)
    feed.expect_sentinel(colleague)


def test_an_outage_shows_in_events_and_in_back_pressure(node, broker, feed, make_relay):
    relay = make_relay(broker)
    script = node("""
        const client = await pssp.connect(profile, { bufferBytes: 250_000 });
        await client.subscribe(filter, { qos: 0 });
        console.log("connected");
        const [error] = await once(client, "disconnect");
        assert.ok(error instanceof pssp.NetworkError && !client.connected);
        const payload = Buffer.alloc(100_000, "a");
        const receipts = [1, 2, 3].map(() => client.publish(topic, payload));
        payload.fill("b");
        await assert.rejects(client.publish(topic), { code: "buffer_full" });
        assert.equal(await Promise.race([client.ready(), sleep(50, "waiting")]), "waiting");
        console.log("full");
        const [, [gap]] = await Promise.all([once(client, "reconnect"), once(client, "gap"), client.ready()]);
        assert.deepEqual(gap, { filter, reason: "reconnected" });
        assert.deepEqual((await Promise.all(receipts)).map((receipt) => receipt.sequence), [1, 2, 3]);
        await client.close();
    """, broker.profile(feed.owner, address=relay.address))
    script.wait_for("connected")
    relay.refusing = True
    relay.cut()
    script.wait_for("full")
    relay.refusing = False
    script.finish()
    assert feed.watch(start="earliest").next().payload == b"a" * 100_000


def test_close_admits_a_loss(node, broker, feed, make_relay):
    relay = make_relay(broker)
    script = node("""
        const client = await pssp.connect(profile);
        console.log("connected");
        await once(client, "disconnect");
        const refused = assert.rejects(client.publish(topic), pssp.ClosedError);
        await assert.rejects(client.close({ timeoutMs: 10 }), /1 publishes/);
        await refused;
    """, broker.profile(feed.owner, address=relay.address))
    script.wait_for("connected")
    relay.refusing = True
    relay.cut()
    script.finish()


def test_errors_have_types_and_secrets_stay_out_of_logs(node, feed):
    lines = node("""
        const settings = pssp.loadProfile(profile);
        console.log(settings);
        await assert.rejects(pssp.connect({ ...settings, password: "wrong" }), pssp.AuthenticationError);
        const client = await pssp.connect(settings);
        console.log(client);
        await assert.rejects(client.publish("elsewhere"), pssp.NotAuthorizedError);
        await assert.rejects(client.publish(topic, { not: "bytes" }), pssp.InvalidRequestError);
        await assert.rejects(client.subscribe(filter), /workerId/);
        for (const members of [{ n: 2 ** 53 }, { text: "\\ud800" }, { text: "x".repeat(65536) }]) {
          await assert.rejects(client.request("op", members), { code: "invalid_request" });
        }
        await client.close();
    """).finish()
    assert feed.owner.password not in "".join(lines)


def test_typed_management(node, broker):
    node("""
        const management = new pssp.Management();
        const names = Array.from({ length: 20 }, (_, n) => `${process.env.PREFIX}-${n}`);
        const provision = (clientId) => management.provisionPrincipal({ clientId, kind: "device" });
        const made = await Promise.all(names.map(provision));
        assert.deepEqual(made.map(({ username, created }) => created && username), names);
        await (await pssp.connect({ ...pssp.loadProfile(profile), ...made[0] })).close();
        const listed = [];
        for await (const item of management.items("listPrincipals", { limit: 7 })) listed.push(item.clientId);
        assert.ok(names.every((name) => listed.includes(name)));
        assert.equal(await management.deletePrincipal(names[0]), true);
        assert.equal(await management.deletePrincipal(names[0]), false);
    """, PREFIX=unique("node"), **broker.management_environment()).finish()


def test_push_leases(node, make_broker):
    broker = make_broker(push={"enabled": True, "broker_id": "home"})
    node("""
        const client = await pssp.connect(profile);
        assert.equal((await client.pushInfo()).brokerId, "home");
        const shown = { installationId: "i".repeat(22), generation: 1, expiresAt: Date.now() + 600_000,
                        workerId: "app", filters: ["inbox/a"] };
        await client.putPushLease({ ...shown, capability: "opaque" });
        assert.deepEqual(await client.listPushLeases(), [{ ...shown, state: "active" }]);
        await client.revokePushLease(shown.installationId, 2);
        const stale = client.putPushLease({ ...shown, capability: "opaque" });
        await assert.rejects(stale, { code: "stale_generation" });
        await client.close();
    """, broker.profile(broker.provision(kind="device", subscribe=["inbox/a"]))).finish()


@pytest.mark.parametrize("listens", [False, True])
def test_a_final_error_that_nobody_hears_fails_the_process(node, broker, feed, listens):
    program = node(f"""
        const client = await pssp.connect(profile);
        if ({json.dumps(listens)}) client.on("error", (error) => console.error(error.message));
        await client.subscribe(filter, {{ workerId: "w", callback() {{}} }});
        console.log("ready");
    """)
    program.wait_for("ready")
    broker.provision(feed.owner.client_id)
    program.finish(0 if listens else 1)
    assert program.stderr != ""


@pytest.mark.slow
def test_the_next_address_is_tried_when_one_refuses_or_is_silent(node, broker, feed):
    with silent_address(broker.port()) as silent:
        node(f"""
            const found = ["127.0.0.3", "{silent}", "127.0.0.1"].map((address) => ({{ address, family: 4 }}));
            (await import("node:dns")).default.lookup = (_name, {{ all }}, done) =>
              setImmediate(() => (all ? done(null, found) : done(null, found[0].address, 4)));
            await (await pssp.connect(profile)).close();
        """, broker.profile(feed.owner, address=f"three.test:{broker.port()}")).finish()


def test_damage_inside_a_spool_is_not_taken_for_a_torn_write(node, broker, feed, make_relay, tmp_path):
    relay = make_relay(broker)
    relay.go_down()
    node("""
        const { readFileSync, writeFileSync } = await import("node:fs");
        const options = { spoolDirectory: process.env.SPOOL };
        const client = await pssp.connect(profile, options);
        for (const payload of ["first", "second"]) await client.publish(topic, payload);
        await client.close();
        const file = `${process.env.SPOOL}/000000000001.spool`;
        const bytes = readFileSync(file);
        bytes[bytes.indexOf("first")] ^= 1;
        writeFileSync(file, bytes);
        await assert.rejects(pssp.connect(profile, options), { code: "spool_failed", message: /damaged/ });
        assert.deepEqual(readFileSync(file), bytes);
    """, broker.profile(feed.owner, address=relay.address), SPOOL=str(tmp_path / "spool")).finish()
