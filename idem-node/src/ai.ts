/**
 * The adapter for the Vercel AI SDK.
 *
 *     await generateText({ model, messages, ...guard({ tools, ledger, conversation, turn }) });
 */

import type { InferToolInput, InferToolOutput, Tool, ToolSet } from "ai";
import { describe } from "./errors.js";
import { type Asked, Frame, type Wiring } from "./frames.js";
import { isPlainObject, mapValues } from "./json.js";

/** A tool's output, as your code and a UI message have it. The model gets `result` or `error`, and `notice`. */
export interface Guarded<Result> {
  result?: Result;
  error?: string;
  notice?: string;
  /** Its stamps. A UI message keeps nothing of a tool but its output, so they are here. */
  idem?: unknown;
}

export type GuardedTools<Tools extends ToolSet> = {
  [Name in keyof Tools]: Tool<InferToolInput<Tools[Name]>, Guarded<InferToolOutput<Tools[Name]>>>;
};

// The SDK's shapes, as far as versions 6 and 7 agree.
interface Output {
  type: string;
  value?: unknown;
  providerOptions?: Record<string, unknown>;
}
interface Part {
  type: string;
  toolCallId: string;
  toolName: string;
  input?: unknown;
  output?: Output;
}
interface Message {
  role: string;
  content: string | Part[];
}
interface Execution {
  toolCallId: string;
  messages: Message[];
  abortSignal?: AbortSignal;
}
interface AnyTool {
  execute?: (input: unknown, options: Execution) => unknown;
  onInputAvailable?: (options: Execution & { input: unknown }) => unknown;
  toModelOutput?: (options: { output: unknown }) => Output | PromiseLike<Output>;
}
type Prepare = (step: never) => unknown;

/** A model response by the messages that it answers, with the calls that it has made so far. */
const responses = new WeakMap<Message[], { number: number; calls: Map<string, Asked> }>();
let responsesSeen = 0;

/**
 * Makes each tool's call in its step, and gives the model idem's notices. Spread what it returns into the
 * settings of `generateText`, `streamText` or an agent. If you have a `prepareStep`, pass it here.
 */
export function guard<Tools extends ToolSet>(
  settings: Wiring & { tools: Tools; prepareStep?: Prepare },
): { tools: GuardedTools<Tools>; prepareStep: (step: { model: unknown }) => Promise<undefined> } {
  const { tools, prepareStep, ...wiring } = settings;
  const names = new Set(Object.keys(tools).filter((name) => tools[name]?.execute));
  return {
    tools: mapValues(tools as Record<string, AnyTool>, (tool, name) =>
      names.has(name) ? inSteps(tool, name, wiring, names) : tool,
    ) as GuardedTools<Tools>,
    prepareStep: async (step) => {
      const prepared = (await prepareStep?.(step as never)) as { model?: unknown } | undefined;
      return { ...prepared, model: withoutStamps(prepared?.model ?? step.model, names) } as never;
    },
  };
}

function inSteps(tool: AnyTool, name: string, wiring: Wiring, names: Set<string>): AnyTool {
  return {
    ...tool,
    ...({ outputSchema: undefined } as AnyTool),
    onInputAvailable: (options) => {
      responseTo(options.messages).calls.set(options.toolCallId, { id: options.toolCallId, name, input: options.input });
      return tool.onInputAvailable?.(options);
    },
    execute: (input, options) => {
      const frame = frameOf(wiring, { id: options.toolCallId, name, input }, options.messages, names);
      const run = <T>(work: () => T): T => frame.run(options.abortSignal, work);
      let started: unknown;
      try {
        started = run(() => tool.execute?.(input, options));
      } catch (error) {
        return failed(frame, error, options);
      }
      if (isAsyncIterable(started)) return streamed(frame, started[Symbol.asyncIterator](), run, options);
      return run(async () => await started).then(
        (result) => succeeded(frame, result),
        (error: unknown) => failed(frame, error, options),
      );
    },
    toModelOutput: async (options) => {
      const { result, error, notice, idem } = isGuarded(options.output) ? options.output : { result: options.output };
      const own = error === undefined ? await tool.toModelOutput?.({ ...options, output: result }) : undefined;
      const output = shown({ result, error, notice }, own);
      return idem ? { ...output, providerOptions: { ...output.providerOptions, idem } } : output;
    },
  };
}

function responseTo(messages: Message[]): { number: number; calls: Map<string, Asked> } {
  const response = responses.get(messages) ?? { number: ++responsesSeen, calls: new Map() };
  responses.set(messages, response);
  return response;
}

function frameOf(wiring: Wiring, own: Asked, messages: Message[], names: Set<string>): Frame {
  const { number, calls } = responseTo(messages);
  let before = messages;
  // A call that was approved runs before the model is asked anything, and its response is in the transcript.
  const last = messages.findLastIndex(({ role }) => role === "assistant");
  const isAnswered = partsOf(messages.slice(last), "tool-result").some((it) => it.toolCallId === own.id);
  const made = partsOf(messages.slice(last, last + 1), "tool-call");
  if (!isAnswered && made.some((it) => it.toolCallId === own.id)) {
    before = messages.slice(0, last);
    calls.clear();
    for (const { toolCallId: id, toolName: name, input } of made) calls.set(id, { id, name, input });
  }
  if (!calls.has(own.id)) calls.set(own.id, own);
  const marks = partsOf(before, "tool-result").map((part) => unmarked(part, names).mark);
  return new Frame(wiring, own.id, number, [...calls.values()], marks.filter((mark) => mark !== undefined));
}

function partsOf(messages: Message[], type: string): Part[] {
  return messages.flatMap(({ content }) => (Array.isArray(content) ? content.filter((it) => it.type === type) : []));
}

function succeeded(frame: Frame, result: unknown): Guarded<unknown> {
  const { mark, notice } = frame.end();
  return { result, ...(notice && { notice }), idem: mark };
}

/** An error that is thrown has no place for a stamp, so a guarded call's becomes an output. */
function failed(frame: Frame, error: unknown, { abortSignal }: Execution): Guarded<unknown> {
  const { mark, notice, refused, guarded } = frame.end({ error });
  if (abortSignal?.aborted || !(notice || guarded)) throw error;
  if (refused && notice) return { error: notice, idem: mark };
  return { error: error instanceof Error ? error.message : describe(error), ...(notice && { notice }), idem: mark };
}

async function* streamed(
  frame: Frame,
  results: AsyncIterator<unknown>,
  run: <T>(work: () => T) => T,
  options: Execution,
): AsyncGenerator<Guarded<unknown>> {
  let result: unknown;
  try {
    for await (result of { [Symbol.asyncIterator]: () => ({ next: () => run(() => results.next()) }) }) {
      yield { result, idem: null };
    }
  } catch (error) {
    return yield failed(frame, error, options);
  } finally {
    await results.return?.();
  }
  yield succeeded(frame, result);
}

function isAsyncIterable(value: unknown): value is AsyncIterable<unknown> {
  return typeof (value as Partial<AsyncIterable<unknown>> | undefined)?.[Symbol.asyncIterator] === "function";
}

function isGuarded(output: unknown): output is Guarded<unknown> {
  return isPlainObject(output) && "idem" in output;
}

/** What the model reads. `own` is what the tool's `toModelOutput` has made of its result. */
function shown({ result, error, notice }: Guarded<unknown>, own?: Output): Output {
  const plain = typeof result === "string" ? { type: "text", value: result } : { type: "json", value: result ?? null };
  const output = error === undefined ? (own ?? plain) : { type: "error-text", value: error };
  if (!notice) return output;
  if (Array.isArray(output.value) && output.type === "content") {
    return { ...output, value: [...output.value, { type: "text", text: notice }] };
  }
  return { ...output, value: output.type.endsWith("text") ? `${output.value}\n\n${notice}` : { result: output.value, notice } };
}

/** A result's stamps, and the result without them. */
function unmarked(part: Part, names: Set<string>): { mark?: unknown; part: Part } {
  const { providerOptions: { idem, ...others } = {}, ...output } = part.output ?? { type: "" };
  if (idem !== undefined) {
    const providerOptions = Object.keys(others).length > 0 ? { providerOptions: others } : {};
    return { mark: idem, part: { ...part, output: { ...output, ...providerOptions } } };
  }
  // `convertToModelMessages` leaves an output whole unless it is given the tools.
  if (names.has(part.toolName) && output.type === "json" && isGuarded(output.value)) {
    return { mark: output.value.idem ?? undefined, part: { ...part, output: shown(output.value) } };
  }
  return { part };
}

/** The same model, which is sent no stamp. A gateway would pass them on. */
function withoutStamps(model: unknown, names: Set<string>): unknown {
  if (typeof model !== "object" || model === null) return model;
  const strip = (message: Message): Message =>
    Array.isArray(message.content)
      ? { ...message, content: message.content.map((it) => (it.type === "tool-result" ? unmarked(it, names).part : it)) }
      : message;
  return new Proxy(model, {
    get(target, property) {
      const member: unknown = Reflect.get(target, property);
      if (typeof member !== "function" || (property !== "doGenerate" && property !== "doStream")) return member;
      return (request: { prompt: Message[] }) => member.call(target, { ...request, prompt: request.prompt.map(strip) });
    },
  });
}
