// The bank of server.py, on the TypeScript SDK. usage: server.js FOLDER [PORT]

import { appendFileSync, existsSync, readFileSync } from "node:fs";
import { createServer } from "node:http";
import { setTimeout as sleep } from "node:timers/promises";
import { McpServer } from "@modelcontextprotocol/sdk/server/mcp.js";
import { StdioServerTransport } from "@modelcontextprotocol/sdk/server/stdio.js";
import { StreamableHTTPServerTransport } from "@modelcontextprotocol/sdk/server/streamableHttp.js";
import { z } from "zod";

const [folder, port] = process.argv.slice(2);
const says = (text) => ({ content: [{ type: "text", text }] });

function bank() {
  const server = new McpServer({ name: "bank", version: "1" });
  const inputSchema = z.strictObject({ order: z.string(), cents: z.number().int() });
  server.registerTool("charge", { inputSchema }, async ({ order, cents }) => {
    appendFileSync(`${folder}/charges`, `paid ${order}\n`);
    while (order === "slow" && !existsSync(`${folder}/release`)) await sleep(10);
    if (order === "throws") throw new TypeError("receipt is undefined");
    return says(`charged ${cents}`);
  });
  server.registerTool("statement", { annotations: { readOnlyHint: true } }, () =>
    says(readFileSync(`${folder}/charges`, "utf8")),
  );
  return server;
}

if (port) {
  createServer(async (request, response) => {
    const transport = new StreamableHTTPServerTransport({ sessionIdGenerator: undefined });
    await bank().connect(transport);
    await transport.handleRequest(request, response);
  }).listen(Number(port), "127.0.0.1");
} else {
  await bank().connect(new StdioServerTransport());
}
