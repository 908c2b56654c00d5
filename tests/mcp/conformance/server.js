// The tools that the conformance suite calls. None has a hint, so the proxy guards them all.

import { McpServer } from "@modelcontextprotocol/sdk/server/mcp.js";
import { StdioServerTransport } from "@modelcontextprotocol/sdk/server/stdio.js";
import { setTimeout as sleep } from "node:timers/promises";
import { z } from "zod";

const mcp = new McpServer({ name: "fixtures", version: "1" }, { capabilities: { logging: {} } });
const text = (words) => ({ type: "text", text: words });
const image = { type: "image", mimeType: "image/png", data: btoa("a picture") };
const resource = { type: "resource", resource: { uri: "test://note", mimeType: "text/plain", text: "a note" } };

function tool(name, blocks, inputSchema = {}) {
  mcp.registerTool(name, { description: name, inputSchema }, async (...call) => ({ content: await blocks(...call) }));
}

async function thrice(context, notification) {
  for (const step of [0, 50, 100]) {
    await context.sendNotification(notification(step));
    await sleep(50);
  }
  return [text("done")];
}

tool("test_simple_text", () => [text("some text")]);
tool("test_image_content", () => [image]);
tool("test_audio_content", () => [{ type: "audio", mimeType: "audio/wav", data: btoa("a sound") }]);
tool("test_embedded_resource", () => [resource]);
tool("test_multiple_content_types", () => [text("three kinds"), image, resource]);
tool("test_error_handling", () => Promise.reject(new Error("it went wrong")));
tool("test_tool_with_logging", (_, context) =>
  thrice(context, (step) => ({ method: "notifications/message", params: { level: "info", data: `at ${step}` } })),
);
tool("test_tool_with_progress", (_, context) =>
  thrice(context, (progress) => ({
    method: "notifications/progress",
    params: { progressToken: context._meta.progressToken, progress, total: 100 },
  })),
);
tool(
  "test_sampling",
  async ({ prompt }) => {
    const messages = [{ role: "user", content: text(prompt) }];
    return [(await mcp.server.createMessage({ messages, maxTokens: 100 })).content];
  },
  { prompt: z.string() },
);
tool(
  "test_elicitation",
  async ({ message }) => {
    const properties = { username: { type: "string" }, email: { type: "string" } };
    const answer = await mcp.server.elicitInput({ message, requestedSchema: { type: "object", properties } });
    return [text(JSON.stringify(answer))];
  },
  { message: z.string() },
);

await mcp.connect(new StdioServerTransport());
