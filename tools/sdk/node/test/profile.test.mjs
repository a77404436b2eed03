import assert from "node:assert/strict";
import { test } from "node:test";

import { parseFlatToml } from "../dist/flat-toml.js";

test("values are read as TOML means them", () => {
  const text = `a = "x # y\\"" # note\r\n\r\nb='C:\\new'\n"c" = [ # first\n 'p',\n "q" ,\n]\nd = []\ne = ""`;
  assert.deepEqual(Object.fromEntries(parseFlatToml(text)), {
    a: 'x # y"',
    b: "C:\\new",
    c: ["p", "q"],
    d: [],
    e: "",
  });
});

test("anything else names its line and quotes no value", () => {
  for (const line of [
    "[table]",
    'a.b = "secret"',
    "password = secret",
    'password = "secret',
    'password = "secret" "more"',
    'password = """secret"""',
    'password = "secret\\q"',
    'password: "secret"',
    'pins = ["secret" "more"]',
    'pins = ["secret",, ]',
    'pins = [["secret"]]',
    'pins = ["secret"',
    'first = "secret"',
  ]) {
    assert.throws(
      () => parseFlatToml(`first = "1"\n${line}`),
      ({ code, message }) =>
        code === "invalid_configuration" && /^line 2: /.test(message) && !/secret/.test(message),
      line,
    );
  }
});
