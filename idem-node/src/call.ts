/** One guarded call: the answers to the core's questions, and the value or error at its end. */

import { ambient, defaultLedger } from "./context.js";
import { Died, drive, type Ending, type Job, type Question } from "./drive.js";
import type { Effect } from "./effect.js";
import { errorOf, type IdemError, ResultUnavailable } from "./errors.js";
import { camelCased } from "./json.js";
import { checked, native, type Tool } from "./native.js";
import type { Receipt } from "./records.js";
import { load } from "./results.js";
import { Run } from "./run.js";

export interface Request {
  tool: Tool;
  effect: Effect;
  members?: Record<string, string>;
  needsApproval?: boolean;
  signal?: AbortSignal | undefined;
  undo?: { tool: Tool; of: (value: unknown) => Effect } | undefined;
}

let compensationsNamed = 0;

export async function call({ tool, effect, members = {}, needsApproval = false, undo, ...own }: Request): Promise<unknown> {
  const context = ambient();
  const signal = own.signal ?? context.signal;
  signal?.throwIfAborted();
  const compensation = undo && ++compensationsNamed;
  const request = JSON.stringify({ arguments: members, needs_approval: needsApproval, compensation });
  const task = checked(() => context.scope.call(tool, request, undo?.tool, defaultLedger()));
  const compensations = new Map<number, Effect>();

  const asked = (question: Question): Job => {
    if (question.ask === "verify") return { ...effect.verifying(new Run(task.run())), context: { collectors: [] } };
    if (question.ask === "before") return { ...effect.checking(), context: { collectors: [] } };
    const body = { scope: task.scope(), compensations, collectors: [] };
    if (question.ask === "run") return { ...effect.running(question.first), context: { ...body, signal } };
    const undoing = question.ask === "compensate" ? compensations.get(question.index) : undefined;
    if (!undoing) throw new Error("a part's compensation is missing; await each part before the tool ends");
    return { ...undoing.running({}), context: { ...body, signal: undefined } };
  };

  // Calls that were started together all take their places before one asks the store.
  await Promise.resolve();
  const ending = await drive(task, asked, signal);
  const receipt = ending.receipt && camelCased<Receipt>(ending.receipt);
  if (receipt) for (const collector of context.collectors) collector.push(receipt);
  const value = outcome(ending, effect, receipt?.tool);
  if (compensation) context.compensations?.set(compensation, undo.of(value));
  return value;
}

function outcome(ending: Ending, effect: Effect, tool?: string): unknown {
  const { last, options } = effect;
  const refusal = (error: IdemError): unknown => (options.mapErr ? options.mapErr(error) : error);
  switch (ending.end) {
    case "own":
      if ("error" in last) throw last.error;
      return last.value;
    case "value":
      try {
        const stored = load(ending.value);
        return options.decode ? options.decode(stored) : stored;
      } catch (cause) {
        const fix = "its result no longer decodes as the tool's return type; look it up at the provider";
        const error = new ResultUnavailable(`\`${tool}\` already took effect and was not run again, but ${fix}`, { cause });
        throw refusal(Object.assign(error, { notice: native.noticeWithoutResult() }));
      }
    case "error": {
      const rebuilt = ending.error.kept && effect.rebuilt(ending.error.kept);
      throw rebuilt || refusal(errorOf(ending.error, "error" in last ? { cause: last.error } : undefined));
    }
    default:
      throw new Died();
  }
}
