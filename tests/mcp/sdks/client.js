// The client of client.py, on the TypeScript SDK. usage: client.js COMMAND...

import { createInterface } from "node:readline";
import { Client } from "@modelcontextprotocol/sdk/client/index.js";
import { StdioClientTransport } from "@modelcontextprotocol/sdk/client/stdio.js";
import { ElicitRequestSchema } from "@modelcontextprotocol/sdk/types.js";

const [command, ...args] = process.argv.slice(2);

async function connect() {
  const client = new Client({ name: "agent", version: "1" }, { capabilities: { elicitation: {} } });
  client.setRequestHandler(ElicitRequestSchema, () => ({ action: "accept", content: { approve: true } }));
  await client.connect(new StdioClientTransport({ command, args }));
  await client.listTools();
  console.log("{}");
  return client;
}

let client = await connect();
for await (const line of createInterface({ input: process.stdin })) {
  const order = JSON.parse(line);
  if (order.reconnect) {
    await client.close();
    client = await connect();
    continue;
  }
  const call = { name: "charge", arguments: order.arguments };
  const result = order.tools ? client.listTools() : client.callTool(call, undefined, { timeout: order.timeout * 1000 });
  console.log(JSON.stringify(await result.catch((error) => ({ error: error.message }))));
}
await client.close();
