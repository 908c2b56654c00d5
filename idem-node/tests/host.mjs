// An agent of the AI SDK, for the stories in idem-python/tests/test_adapters.py. It saves its messages
// before each request to its model.
import { existsSync, readFileSync, writeFileSync } from "node:fs";
import { createInterface } from "node:readline";
import { idempotent, open } from "idem-rs";
import { guard } from "idem-rs/ai";
import { z } from "zod";

const [sdk, mode] = process.argv.slice(2);
const { generateText, streamText, stepCountIs, tool } = await import(sdk);
const { MockLanguageModelV3 } = await import(`${sdk}/test`);
let request;

const post = async (path, body) =>
  (await fetch(`${request.url}/${path}`, { method: "POST", body: JSON.stringify(body) })).json();

async function respond({ prompt }) {
  const calls = await post("model", prompt);
  return {
    content: calls.map((it) => ({ type: "tool-call", toolCallId: it.id, toolName: it.name, input: JSON.stringify(it.arguments) })),
    finishReason: { unified: calls.length > 0 ? "tool-calls" : "stop" },
    usage: { inputTokens: {}, outputTokens: {} },
    warnings: [],
  };
}

const model = new MockLanguageModelV3({
  doGenerate: respond,
  doStream: async (asked) => {
    const { content, finishReason, usage } = await respond(asked);
    return { stream: ReadableStream.from([...content, { type: "finish", finishReason, usage }]) };
  },
});

const classify = (error) => (error.message === "no funds" ? "rejected" : "unknown");
const charge = idempotent({ name: "charge", classify }, async ({ cents, memo }) => {
  const receipt = await post("bank", { cents, memo });
  if (receipt === "declined") throw new Error("no funds");
  return receipt;
});

const inputSchema = z.object({ cents: z.number(), memo: z.string() });
const tools = {
  charge: tool({ inputSchema, execute: charge }),
  big_charge: tool({ inputSchema, needsApproval: true, execute: charge }),
  slow_charge: tool({ inputSchema, execute: (input) => charge(input, { signal: AbortSignal.timeout(2000) }) }),
  clumsy_charge: tool({
    inputSchema,
    execute: async (input) => {
      throw new Error(`could not print ${(await charge(input)).length} characters`);
    },
  }),
  delegate: tool({
    inputSchema: z.object({ input: z.string() }),
    async *execute({ input }) {
      yield "asking";
      await generateText({ model, prompt: input, stopWhen: stepCountIs(5), ...guard({ tools: { charge: tools.charge } }) });
      yield "asked";
    },
  }),
};

const approvalsIn = (messages) => messages.at(-1).content.filter?.((it) => it.type === "tool-approval-request") ?? [];

async function handle() {
  const file = `${request.store}/messages.json`;
  const save = (messages) => writeFileSync(file, JSON.stringify(messages));
  let messages = existsSync(file) ? JSON.parse(readFileSync(file, "utf8")) : [];
  if (request.action === "say") messages.push({ role: "user", content: "pay" });
  if (request.action === "summarise") messages = [{ role: "user", content: "a summary" }, ...messages.slice(-2)];
  if (request.action === "approve") {
    const content = approvalsIn(messages).map(({ approvalId }) => ({ type: "tool-approval-response", approvalId, approved: true }));
    messages.push({ role: "tool", content });
  }
  const ledger = await open(request.ledger, { lease: "1s" });
  const prepareStep = (step) => save(step.messages);
  const guarded = guard({ tools, prepareStep, ledger, conversation: "chat", turn: request.turn });
  const settings = { model, messages, stopWhen: stepCountIs(20), maxRetries: 0, ...guarded };
  const ended = mode === "stream" ? streamText(settings) : await generateText(settings);
  messages = [...messages, ...((await ended.responseMessages) ?? (await ended.response).messages)];
  save(messages);
  return approvalsIn(messages).length > 0 ? "paused" : "done";
}

for await (const line of createInterface({ input: process.stdin })) {
  request = JSON.parse(line);
  console.log(await handle());
}
