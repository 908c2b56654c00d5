// The key vectors, and the types of a replay.
import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import { test } from "node:test";
import { again, current, idempotent, open, part, ResultUnavailable } from "idem-rs";

const vectors = JSON.parse(readFileSync(new URL("../../docs/key-vectors.json", import.meta.url), "utf8"));
const TYPES = {
  datetime: (text) => new Date(text),
  bytes: (hex) => Buffer.from(hex, "hex"),
  integer: BigInt,
  set: (items) => new Set(JSON.parse(items)),
  map: (pairs) => new Map(JSON.parse(pairs)),
};

/** As `JSON.parse`, with a `BigInt` for each long integer, as a careful caller would have. */
const exact = (text) =>
  JSON.parse(text.replace(/(?<![\d."e+-])-?\d{16,}(?![\d.eE])/g, '{"bigint":"$&"}'), (_, it) => (it?.bigint ? BigInt(it.bigint) : it));

async function stored(value) {
  const tool = idempotent({ name: "tool" }, () => current().handle.arguments());
  const text = await (await open("memory:")).turn("chat", "message").step().scope(() => tool({ value }));
  return text.slice('{"value":'.length, -1);
}

test("each value has its canonical form", async () => {
  for (const { name, input, canonical } of vectors.canonical) {
    // The object of the arguments is the first level of the deepest.
    const [given, expected] = [input, canonical].map((it) => (name === "the deepest nesting" ? it.slice(1, -1) : it));
    assert.equal(await stored(exact(given)), expected, name);
  }
  const typed = vectors.typed.filter(({ type }) => type in TYPES);
  assert.equal(typed.length, 6);
  for (const { type, input, canonical } of typed) assert.equal(await stored(TYPES[type](input)), canonical, input);
});

test("a blank value is no business key", async () => {
  const [ledger, tool] = [await open("memory:"), idempotent({ name: "tool", key: "order" }, () => {})];
  for (const { input } of vectors.blank) await assert.rejects(ledger.scope(() => tool({ order: JSON.parse(input) })), /`order`/);
});

const keysOfThisRun = () => [current().key, current().providerKey];

// `Key::derive` is Rust's alone, and a keyed vector needs the salt that only its test can set.
for (const vector of vectors.keys.filter((it) => it.kind !== "numbered" && !it.keyed)) {
  test(`a call has its key: ${vector.name}`, async () => {
    const roles = vector.value ? [{ name: "order", role: "key", json: vector.value }] : (vector.roles ?? []);
    const named = (role) => roles.filter((it) => it.role === role).map((it) => it.name);
    const args = { ...JSON.parse(vector.arguments ?? "{}"), ...Object.fromEntries(roles.map((it) => [it.name, JSON.parse(it.json)])) };
    const once = vector.kind.split("once-")[1];
    const tool = idempotent({ name: vector.tool ?? "none", key: named("key"), ignore: named("ignore"), once }, keysOfThisRun);
    const repeated = async (call) => {
      for (let count = vector.occurrence ?? 0; count > 0; count--) await call();
      return call();
    };
    const parent = idempotent({ name: "charge", key: "order" }, () =>
      vector.label ? part(vector.label, keysOfThisRun) : repeated(() => tool(args)),
    );
    const ledger = (await open("memory:")).namespace(vector.namespace ?? "default");
    const turn = ledger.turn(vector.conversation ?? "chat", vector.turn ?? "message");
    const inAStep = async () => {
      const step = turn.step();
      const keys = await step.scope(() => (vector.again ? again(vector.again, () => tool(args)) : tool(args)));
      step.acknowledge();
      return keys;
    };
    const keys = await (vector.parent ? ledger.scope(() => parent({ order: "O7" })) : repeated(inAStep));
    assert.deepEqual(keys, [vector.key, vector.provider_keys[0]]);
  });
}

test("identical calls have their numbers", async () => {
  const charge = idempotent({ name: "charge", replan: "run" }, () => current().key);
  for (const { name, steps } of vectors.occurrences) {
    const turn = (await open("memory:")).turn("c", "t");
    for (const { calls, discarded, acknowledged } of steps) {
      const step = turn.step();
      for (const call of calls) assert.equal(await step.call(call.id ?? "", () => charge(JSON.parse(call.arguments))), call.key, name);
      discarded.forEach((id) => step.discard(id));
      if (acknowledged) step.acknowledge();
    }
  }
});

async function replayOf(result, options) {
  let runs = 0;
  const tool = idempotent({ name: "tool", key: "order", ...options }, () => (runs++, result));
  return (await open("memory:")).scope(async () => {
    assert.equal(await tool({ order: "O7" }), result);
    return tool({ order: "O7" }).finally(() => assert.equal(runs, 1));
  });
}

test("a replay has the types of the first result", async () => {
  const nested = { at: new Date(1), lines: [{ id: 2n ** 70n }, undefined], constructor: "1234567890123456789" };
  const collections = [new Map([[1, new Set([Buffer.from("a")])]]), Uint8Array.of(1)];
  for (const result of [undefined, null, 1e21, 0.1 + 0.2, nested, collections, { $idem: "not a tag" }, JSON.parse('{"__proto__":1}')]) {
    assert.deepEqual(await replayOf(result), result);
  }
});

test("an instance is replayed by `decode`, and not at all without it", async () => {
  const url = new URL("https://shop.example/receipts/1");
  assert.deepEqual(await replayOf(url, { decode: (stored) => new URL(stored) }), url);
  await assert.rejects(replayOf(url), ResultUnavailable);
});
