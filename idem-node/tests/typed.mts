// Checked by tsc, and never run: a guarded tool keeps its types, in the AI SDK too.
import { generateText, type LanguageModel, streamText, tool, ToolLoopAgent } from "ai";
import { idempotent, open, part } from "idem-rs";
import { guard } from "idem-rs/ai";
import { z } from "zod";

type Refund = { order: string; cents: number };
const refund = idempotent({ name: "refund", key: "order" }, async ({ cents }: Refund) => part("send", () => cents));
(await refund({ order: "O7", cents: 400 }, { signal: AbortSignal.abort() })) satisfies number;
(await idempotent({ name: "ping" }, () => "pong")()) satisfies string;
// @ts-expect-error: an argument is missing
await refund({ order: "O7" });
// @ts-expect-error: a role names no argument
idempotent({ name: "refund", secret: "crad" }, ({ card }: { card: string }) => card);

declare const model: LanguageModel;
const inputSchema = z.object({ order: z.string(), cents: z.number() });
const tools = { refund: tool({ inputSchema, execute: refund }) };
const guarded = guard({ tools, ledger: await open("memory:"), conversation: "chat-42", turn: "message-7" });
const { staticToolResults } = await generateText({ model, prompt: "refund", ...guarded });
staticToolResults[0]?.output.result satisfies number | undefined;
streamText({ model, prompt: "refund", ...guarded });
export const agent = new ToolLoopAgent({ model, ...guarded });
