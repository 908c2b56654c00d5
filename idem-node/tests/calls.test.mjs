// `idempotent` and its options. `effects` is the fake provider.
import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { mkdtempSync, rmSync } from "node:fs";
import { createRequire } from "node:module";
import { tmpdir } from "node:os";
import { after, test } from "node:test";
import * as idem from "idem-rs";
import { explore } from "idem-rs/testing";

const { again, current, idempotent, open, part, withReceipt } = idem;
const WHO = { by: "on-call", reason: "checked with the bank" };
const folder = mkdtempSync(`${tmpdir()}/idem-`);
after(() => rmSync(folder, { recursive: true }));
let files = 0;

function story(name, tell) {
  test(name, async () => {
    const file = `${folder}/${++files}.db`;
    const ledger = await open(file);
    await ledger.scope(() => tell(ledger, [], file));
  });
}

function gate() {
  let release;
  return Object.assign(new Promise((resolve) => (release = resolve)), { release });
}

story("a business key replays, and says so", async (ledger, effects) => {
  const refund = idempotent({ name: "refund", key: "order", ignore: "reason" }, ({ cents }) => effects.push(cents));
  await refund({ order: "O7", cents: 400 });
  const { value, receipt } = await withReceipt(() => refund({ cents: 400, order: "O7", reason: "late" }));
  assert.deepEqual([value, receipt.replayed, typeof receipt.ageSeconds], [1, true, "number"]);
  await assert.rejects(refund({ order: "O7", cents: 500 }), { name: "Conflict", fields: ["cents"] });
  for (const _ of [1, 2]) await again("message-9", () => refund({ order: "O7", cents: 400 }));
  await ledger.namespace("acme").scope(() => refund({ order: "O7", cents: 400 }));
  assert.equal(effects.length, 3);
});

story("`import` and `require` share one scope and one set of errors", async () => {
  const required = createRequire(import.meta.url)("idem-rs");
  await assert.rejects(required.idempotent({ name: "charge" }, () => {})(), idem.NoTurn);
});

story("stamps tell a repeat from a retry, and calls that start together hold each other no more", async (ledger, effects) => {
  const charge = idempotent({ name: "charge" }, ({ cents }) => effects.push(cents));
  const respond = async (stamps, ...amounts) => {
    const step = ledger.stepAfter("chat", "message-1", stamps);
    await Promise.all(amounts.map((cents, at) => step.call(`${at}`, () => charge({ cents }))));
    return amounts.map((_, at) => step.stamp(`${at}`));
  };
  await respond([], 10, 10);
  await assert.rejects(respond([], 11), idem.Held);
  await respond(await respond([], 20, 10, 10), 10);
  assert.deepEqual(effects, [10, 10, 20, 10]);
  assert.equal((await ledger.recap("chat", "message-1")).ran.length, 4);
});

story("many callers of one key wait for its one run", async (_, effects) => {
  const [started, finish] = [gate(), gate()];
  const pay = idempotent({ name: "pay", key: "order" }, async () => {
    started.release(effects.push("paid"));
    return finish;
  });
  const calls = Promise.all(Array.from({ length: 100 }, () => pay({ order: "O7" })));
  await started;
  setImmediate(finish.release, "receipt");
  assert.deepEqual([new Set(await calls), effects], [new Set(["receipt"]), ["paid"]]);
});

story("an abort ends a wait without doubt, and a run with it", async (ledger, effects) => {
  const [started, running, waiting] = [gate(), new AbortController(), new AbortController()];
  const pay = idempotent({ name: "pay", key: "order", wait: "1h", classify: () => "not_applied" }, () => {
    started.release(effects.push(current().signal));
    return gate();
  });
  await assert.rejects(pay({ order: "O7" }, { signal: AbortSignal.abort() }), { name: "AbortError" });
  const first = pay({ order: "O7" }, { signal: running.signal });
  await started;
  const second = pay({ order: "O7" }, { signal: waiting.signal });
  assert.equal((await ledger.latest("pay", "O7")).state, "pending");
  waiting.abort();
  await assert.rejects(second, { name: "AbortError" });
  running.abort();
  await assert.rejects(first, { name: "AbortError" });
  await assert.rejects(pay({ order: "O7" }), idem.Unknown);
  assert.deepEqual(effects, [running.signal]);
});

story("an abort at any moment before the tool starts leaves the call free to run", async (_, effects) => {
  const pay = idempotent({ name: "pay", key: "order" }, ({ order }) => effects.push(order));
  for (let order = 0; order < 200; order++) {
    const control = new AbortController();
    const call = pay({ order }, { signal: control.signal }).catch(() => {});
    for (let turns = order; turns > 0; turns--) await new Promise(setImmediate);
    if (!effects.includes(order)) control.abort();
    await call;
    await pay({ order });
  }
  assert.deepEqual(effects, [...Array(200).keys()]);
});

story("a resend has the first key and wording", async (_, effects) => {
  const options = { name: "refund", key: "order", ignore: ["reason", "at", "extra"], providerDedupes: "24h" };
  const refund = idempotent(options, (args) => {
    if (effects.push([current().providerKey, args]) === 1) throw new Error("timed out");
  });
  await assert.rejects(refund({ order: "O7", reason: "broken", at: new Date(1) }), /timed out/);
  await refund({ order: "O7", reason: "it broke", at: new Date(2), extra: 1 });
  assert.deepEqual(effects, [effects[0], effects[0]]);
});

story("a doubt is settled by verify, a webhook, reconciling or an operator", async (ledger, effects) => {
  const send = ({ bank }) => Promise.reject(new Error(`reply ${bank.push(current().providerKey)} was lost`));
  const found = (first, { bank } = { bank: effects }) => ({ happened: bank.indexOf(first.providerKey) });
  const pay = idempotent({ name: "pay", key: "order", skip: "bank" }, send);
  const verified = idempotent({ name: "verified", key: "order", skip: "bank", verify: found }, send);
  const calls = [verified, pay, pay, pay].map((tool, order) => () => tool({ order, bank: effects }));
  for (const call of calls) await assert.rejects(call(), /was lost/);
  await ledger.confirm(effects[1], { happened: 1 });
  await ledger.resolve(await ledger.latest("pay", 2), { happened: 2 }, WHO);
  assert.equal((await ledger.reconcile({ pay: found })).settled, 1);
  assert.deepEqual([await Promise.all(calls.map((call) => call())), effects.length], [[0, 1, 2, 3], 4]);
});

story("an approved call runs once, after its precondition", async (ledger, effects) => {
  const before = () => effects.push("checked");
  const refund = idempotent({ name: "refund", key: "order", approval: ({ cents }) => cents > 9, before }, () => effects.push("ran"));
  await assert.rejects(refund({ order: "O7", cents: 10 }), idem.AwaitingApproval);
  await ledger.approve((await ledger.records({ state: "awaiting_approval" })).records[0], WHO);
  for (const _ of [1, 2]) await refund({ order: "O7", cents: 10 });
  assert.deepEqual(effects, ["checked", "ran"]);
});

story("retries get the tool's own error", async (_, effects) => {
  class Fraud extends Error {
    score = 9n;
  }
  const pay = idempotent({ name: "pay", key: "order", classify: () => ["failed", "fraud"], replayErrors: [Fraud] }, () => {
    throw new Fraud(`try ${effects.push("sent")}`);
  });
  for (const _ of [1, 2]) {
    await assert.rejects(pay({ order: "O7" }), (it) => it instanceof Fraud && it.message === "try 1" && it.score === 9n);
  }
});

story("parts resume, and are compensated in reverse", async (_, effects) => {
  const shipping = ["rejected", "not_applied"];
  const classify = (error) => error.message;
  const checkout = idempotent({ name: "checkout", key: "order", resumable: true, classify }, async () => {
    for (const label of ["reserve", "charge"]) {
      const compensate = { label: `undo-${label}`, undo: (done) => effects.push(`undo ${done}`) };
      await part(label, () => effects.push(label), { compensate });
    }
    await part("ship", () => Promise.reject(new Error(shipping.pop())), { classify });
  });
  await assert.rejects(checkout({ order: "O7" }), /not_applied/);
  await assert.rejects(checkout({ order: "O7" }), /rejected/);
  assert.deepEqual(effects, ["reserve", "charge", "undo 2", "undo 1"]);
});

story("what would be left out of a key, or stored by mistake, is refused", async (ledger) => {
  const pay = idempotent({ name: "pay", key: "order", secret: "card" }, () => assert.fail("it ran"));
  const cycle = [];
  cycle.push(cycle);
  for (const basket of [NaN, () => {}, new AbortController(), new Date(NaN), cycle, "\ud800", new Map([[1, 1], ["1", 2]])]) {
    await assert.rejects(pay({ order: "O7", card: "4242", basket }), { name: "Invalid", message: /`basket`/ });
  }
  for (const given of [["O7"], [{ order: "O7", card: "1" }, 400], [{ order: "O7", card: "1" }, { cents: 400 }]]) {
    await assert.rejects(pay(...given), /one plain object/);
  }
  await assert.rejects(pay({ order: "O7", crad: "4242" }), /secret `card`/);
  await assert.rejects(pay({ card: "4242" }), /key argument `order` is missing/);
  assert.throws(() => idempotent({ name: "pay", keys: "order" }, () => {}), /unknown field `keys`/);
  assert.deepEqual((await ledger.records()).records, []);
});

story("an undoing that could not find its call is refused", async (_, effects) => {
  const undoing = (name, options) => idempotent({ name, ...options }, () => effects.push(name));
  const call = { flight: "F1", seat: "4A" };
  await idempotent({ name: "hold-seat", key: ["flight", "seat"] }, () => 1)(call);
  await assert.rejects(undoing("by-seat", { key: "seat", undoes: "hold-seat" })(call), /give both the same key/);
  await assert.rejects(undoing("misspelt", { key: ["flight", "seat"], undoes: "hold" })(call), /correct the name/);
  await undoing("fitting", { key: ["seat", "flight"], undoes: "hold-seat" })(call);
  assert.deepEqual(effects, ["fitting"]);
});

story("a key argument that has a default can be left out", async (_, effects) => {
  const book = idempotent({ name: "berth", key: ["cabin", "deck"], default: { deck: 1 } }, () => effects.push("book"));
  const results = [await book({ cabin: "A" }), await book({ cabin: "A", deck: 1 }), await book({ cabin: "A", deck: 2 })];
  assert.deepEqual(results, [1, 1, 2]);
  await assert.rejects(book({ deck: 2 }), /`cabin` is missing/);
});

story("an exit keeps an acknowledgement, and the command shows the calls", async (_, __, file) => {
  const program = `const { idempotent, open } = require("idem-rs");
    open(process.argv[1]).then(async (ledger) => {
      const step = ledger.turn("chat", String(process.pid)).step();
      await step.scope(idempotent({ name: "tip" }, () => console.log("tipped")));
      step.acknowledge();
      process.exit();
    });`;
  const node = (...args) => execFileSync(process.execPath, args, { encoding: "utf8", cwd: import.meta.dirname });
  assert.equal(node("-e", program, file) + node("-e", program, file), "tipped\ntipped\n");
  const command = createRequire(import.meta.url).resolve("idem-rs").replace("index.js", "cli.js");
  assert.equal(node(command, "--ledger", file, "list").match(/ done /g).length, 2);
});

test("exploring passes a right declaration, and tells the story of a wrong one", async () => {
  const scenario = (isKeyHonoured) => async (world) => {
    const refunds = new Set();
    const refund = idempotent({ name: "refund", key: "order", providerDedupes: "24h" }, async () => {
      const key = current().providerKey;
      await world.request("refund", () => refunds.add(isKeyHonoured ? key : refunds.size));
    });
    await world.deliver(() => refund({ order: "O7" }));
    assert.equal(refunds.size, 1);
  };
  assert.ok((await explore(scenario(true))).flat().includes("die-after refund#1"));
  await assert.rejects(explore(scenario(false)), /only: \["lose-reply refund#1"\]/);
});
