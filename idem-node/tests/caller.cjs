// Node's side of idem-python/tests/test_languages.py. It is also the test of `require`.
const { idempotent, open } = require("idem-rs");

const refund = idempotent({ name: "refund", key: "order", ignore: "reason" }, () => ({ by: "node" }));
const ship = idempotent({ name: "ship" }, () => "node");
const [location, order] = process.argv.slice(2);

open(location).then((ledger) =>
  ledger.stepAfter(order, "message-1", []).scope(async () => {
    const refunded = await refund({ order, amount: "4.5", reason: "in Node's words" });
    const shipped = await ship({ id: 2n ** 64n + 1n, label: Uint8Array.of(0, 255), at: new Date("2026-06-01T09:30Z") });
    console.log(JSON.stringify([refunded.by, shipped]));
  }),
);
