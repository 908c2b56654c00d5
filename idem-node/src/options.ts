/** What a tool declares, and what its functions may answer. `docs/api.md` explains each option. */

import { argumentJson } from "./arguments.js";
import { type IdemError, Invalid } from "./errors.js";
import { snakeCased } from "./json.js";
import { checked, native, type Tool } from "./native.js";
import { store } from "./results.js";
import type { Run } from "./run.js";

/** A duration with its unit, such as `"500ms"` or `"24h"`. */
export type Span = string;

/** What an error says about the effect, perhaps with a code that retries can match on. */
export type Class = "not_applied" | "rejected" | "failed" | "unknown" | ["rejected" | "failed", string];

/** Some of a bulk call happened. `remainder` has each argument that differs for the rest. */
type Partly = { done: unknown; remainder: object };
export type Verdict<R = unknown> = { happened: R } | Partly | "did_not" | "rejected" | "cannot_tell";
/** `"done"` is for a call that happened and whose result is not known. */
export type Resolution = { happened: unknown } | Partly | "done" | "failed" | "not_applied" | "rejected";

/** What a guarded function takes beside its arguments. The AI SDK's own options will do. */
export interface CallOptions {
  signal?: AbortSignal | undefined;
  abortSignal?: AbortSignal | undefined;
}

type Names<A> = (keyof A & string) | readonly (keyof A & string)[];
type Later<T> = T | PromiseLike<T>;

export interface UndoOptions<R = unknown> {
  classify?: (error: unknown) => Class;
  classifyOk?: (result: R) => Class | undefined;
  providerDedupes?: Span;
  safeToRepeat?: boolean;
  resumable?: boolean;
  wait?: Span;
  timeout?: Span;
}

export interface SharedOptions<A, R> extends UndoOptions<R> {
  /** `skipped` has the call's `skip` arguments. The run may be another call's, so look for what it says. */
  verify?: (first: Run, skipped: Partial<A>) => Later<Verdict<R>>;
  settle?: Span;
  before?: (args: A) => unknown;
  /** Retries get a stored rejection or failure of these classes, in place of idem's own error. */
  replayErrors?: readonly (abstract new (...args: never[]) => Error)[];
  mapErr?: (error: IdemError) => unknown;
  /** Rebuilds a replayed result, for one that holds an instance of a class. */
  decode?: (stored: unknown) => R;
}

export interface PartOptions<R> extends SharedOptions<void, R> {
  /** The part that takes this one back, if their tool fails for good. */
  compensate?: UndoOptions & { label: string; undo: (result: R) => unknown };
}

export interface Options<A, R> extends SharedOptions<A, R> {
  /** The tool's name in keys and records. Never change it. */
  name: string;
  key?: Names<A>;
  ignore?: Names<A>;
  secret?: Names<A>;
  skip?: Names<A>;
  rename?: { [Name in keyof A]?: string };
  default?: Partial<A>;
  once?: "turn" | "conversation";
  replan?: "hold" | "block" | "run";
  onUnknown?: "refuse" | "ask_model";
  undoes?: string;
  approval?: boolean | ((args: A) => boolean);
}

const FUNCTIONS = ["classify", "classifyOk", "verify", "before", "mapErr", "decode"];
const KEPT_HERE = new Set([...FUNCTIONS, "replayErrors", "approval"]);

/** `settled` has what has been worked out from the options, under the addon's names. */
export function declare(options: object, settled: object): Tool {
  const given: Record<string, unknown> = { ...options };
  const wrong = FUNCTIONS.find((name) => given[name] !== undefined && typeof given[name] !== "function");
  if (wrong) throw new Invalid(`\`${wrong}\` must be a function`);
  const declared = snakeCased(Object.fromEntries(Object.entries(given).filter(([name]) => !KEPT_HERE.has(name))));
  const functions = { verify: Boolean(given.verify), before: Boolean(given.before) };
  return checked(() => native.declare(JSON.stringify({ ...declared, ...functions, ...settled })));
}

/** A verdict or a resolution, as the addon takes it. */
export function finding(said: Verdict | Resolution, canDecode = false): unknown {
  if (typeof said !== "object" || said === null) return String(said);
  if ("happened" in said) return { happened: store(said.happened, canDecode) };
  if (!("remainder" in said)) return "an object";
  return { partly: { done: argumentJson("done", said.done), remainder: argumentJson("remainder", said.remainder) } };
}
