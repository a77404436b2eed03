// One measurement of the Node client, for ./run, which describes the arguments and the output.
import { performance } from "node:perf_hooks";

import { connect } from "../../tools/sdk/node/dist/index.js";

const [profile, mode, topic, size, most, milliseconds, spool] = process.argv.slice(2);
const client = await connect(profile, { spoolDirectory: spool || undefined });
await client.publish("warm-up");
await client.flush();

const start = performance.now();
let count = 0;
const goesOn = () => count < Number(most) && performance.now() < start + Number(milliseconds);

if (mode === "work") {
  const subscription = await client.subscribe(topic, { group: "workers", maxInflight: 256 });
  for await (const message of subscription) {
    message.ack();
    count++;
    if (!goesOn()) break;
  }
} else {
  const payload = Buffer.alloc(Number(size));
  for (; goesOn(); count++) {
    const receipt = client.publish(topic, payload);
    await (mode === "each" ? receipt : client.ready());
  }
  await client.flush();
}
console.log(count, (performance.now() - start) / 1000);
await client.close();
