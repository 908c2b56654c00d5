// Requires the conformance suite to pass through the proxy whatever it passes directly.
// usage: compare.js IDEM SCRATCH_FOLDER SERVER_COMMAND...

import assert from "node:assert/strict";
import { execFile } from "node:child_process";
import { randomUUID } from "node:crypto";
import { once } from "node:events";
import { mkdtempSync } from "node:fs";
import { createServer } from "node:http";
import { fileURLToPath } from "node:url";
import { StdioClientTransport } from "@modelcontextprotocol/sdk/client/stdio.js";
import { StreamableHTTPServerTransport } from "@modelcontextprotocol/sdk/server/streamableHttp.js";

const [idem, scratch, ...server] = process.argv.slice(2);
const SUITE = fileURLToPath(new URL("../node_modules/.bin/conformance", import.meta.url));

// The suite speaks only HTTP, so each of its sessions is joined to a process of its own.
async function session([command, ...args], sessions) {
  const child = new StdioClientTransport({ command, args, stderr: "ignore" });
  const onsessioninitialized = (id) => sessions.set(id, { http, child });
  const http = new StreamableHTTPServerTransport({ sessionIdGenerator: randomUUID, onsessioninitialized });
  const open = new Set();
  http.onmessage = (message) => {
    if (message.method && "id" in message) open.add(message.id);
    child.send(message);
  };
  child.onmessage = (message) => {
    if (!message.method) open.delete(message.id);
    // The client may have left.
    http.send(message, { relatedRequestId: [...open].at(-1) }).catch(() => {});
  };
  await child.start();
  return http;
}

async function passed(command) {
  const sessions = new Map();
  const bridge = createServer(async (request, response) => {
    const http = sessions.get(request.headers["mcp-session-id"])?.http ?? (await session(command, sessions));
    await http.handleRequest(request, response);
  });
  await once(bridge.listen(0, "127.0.0.1"), "listening");
  const url = `http://127.0.0.1:${bridge.address().port}/mcp`;
  const report = await new Promise((done) =>
    execFile(process.execPath, [SUITE, "server", "--url", url], { cwd: scratch }, (_, printed) => done(printed)),
  );
  await Promise.all([...sessions.values()].map(({ child }) => child.close()));
  bridge.close().closeAllConnections();
  return report.match(/^✓ .*$/gm) ?? [];
}

const direct = await passed(server);
const proxied = await passed([idem, "mcp", "--ledger", `${mkdtempSync(`${scratch}/ledger-`)}/ledger.db`, "--", ...server]);
assert.ok(direct.length >= 10, `the suite passes only ${direct} directly`);
assert.deepEqual(direct.filter((scenario) => !proxied.includes(scenario)), []);
console.log(`ok: ${direct.length} conformance scenarios pass both ways`);
process.exit();
