/** Runs a native task to its end, and does what it asks. */

import { type Context, within } from "./context.js";
import { errorOf, type Problem } from "./errors.js";
import { parse } from "./json.js";
import type { Task } from "./native.js";

export type Question =
  | { ask: "verify"; tool: string }
  | { ask: "before" | "work" }
  | { ask: "run"; first: Record<string, string | null> }
  | { ask: "compensate"; index: number };

export type Ending = { receipt: object | null; warnings: string[] } & (
  | { end: "own" | "cancelled" | "died" }
  | { end: "value"; value: string }
  | { end: "error"; error: Problem }
);

/** Some of the user's code, and how to tell the task what came of it. */
export interface Job {
  work: () => unknown;
  context?: Partial<Context>;
  returned: (value: unknown) => unknown;
  raised: (error: unknown) => unknown;
}

/** A fault test has killed this process. Let it pass. */
export class Died extends Error {
  override name = "Died";
}

/** An abort cancels the task, unless the tool has ended: its caller must get what it returned. */
export async function drive(task: Task, asked?: (question: Question) => Job, signal?: AbortSignal): Promise<Ending> {
  let [hasRun, stopWaiting] = [false, (): void => {}];
  const abort = (): void => {
    if (hasRun) return;
    task.cancel();
    stopWaiting();
  };
  signal?.addEventListener("abort", abort);
  try {
    for (;;) {
      const event = parse<Question | Ending>(await task.next());
      if ("end" in event && event.end !== "cancelled") {
        event.warnings.forEach(warn);
        return event;
      }
      if (!hasRun) signal?.throwIfAborted();
      if ("end" in event || !asked) throw new Error("idem's task has stopped short");
      const answer = await new Promise((resolve, reject) => {
        stopWaiting = () => reject(signal?.reason);
        perform(asked(event)).then(resolve, reject);
      });
      hasRun ||= event.ask === "run";
      task.answer(JSON.stringify(answer ?? null));
    }
  } finally {
    signal?.removeEventListener("abort", abort);
    task.cancel();
  }
}

async function perform({ work, context, returned, raised }: Job): Promise<unknown> {
  // Inside the context, since a query builder does its work only when it is awaited.
  return within(context ?? {}, async () => await work()).then(returned, raised);
}

/** What a task that is no guarded call came to. */
export function valueOf<T>(ending: Ending): T {
  if (ending.end === "error") throw errorOf(ending.error);
  if (ending.end === "died") throw new Died();
  return parse(ending.end === "value" ? ending.value : "null");
}

export function warn(warning: string): void {
  process.emitWarning(warning, "IdemWarning");
}
