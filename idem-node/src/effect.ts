/** The user's side of a guarded call: runs their functions, and says what came of each. */

import { types } from "node:util";
import { type Job, warn } from "./drive.js";
import { describe } from "./errors.js";
import { type Class, finding, type SharedOptions, type Verdict } from "./options.js";
import { load, store } from "./results.js";
import type { Run } from "./run.js";

export type Sorting = Omit<SharedOptions<never, never>, "verify" | "before" | "decode"> & {
  decode?: (stored: unknown) => unknown;
};

export interface Functions {
  /** It is given the arguments that must be as the first run had them, as JSON text. */
  run: (first: Record<string, string | null>) => unknown;
  before?: () => unknown;
  verify?: (first: Run) => unknown;
}

const CLASSES = ["not_applied", "rejected", "failed", "unknown"];

export class Effect {
  /** What it last returned or threw. */
  last: { value: unknown } | { error: unknown } = { value: undefined };

  constructor(
    private readonly functions: Functions,
    readonly options: Sorting = {},
  ) {}

  running(first: Record<string, string | null>): Job {
    return {
      work: () => this.functions.run(first),
      returned: (value) => this.returned(value),
      raised: (error) => this.raised(error, sorted(this.options.classify, error), this.kept(error)),
    };
  }

  checking(): Job {
    return {
      work: () => this.functions.before?.(),
      returned: () => ({ returned: { json: "null" } }),
      raised: (error) => this.raised(error, "not_applied"),
    };
  }

  verifying(first: Run): Job {
    return {
      work: async () => {
        const verdict = (await this.functions.verify?.(first)) as Verdict;
        if (typeof verdict === "object" && verdict && "happened" in verdict) this.last = { value: verdict.happened };
        return finding(verdict, Boolean(this.options.decode));
      },
      returned: (found) => found,
      raised: (error) => ({ error: describe(error) }),
    };
  }

  private returned(value: unknown): unknown {
    if (types.isGeneratorObject(value)) {
      return this.raised(new TypeError("the tool returned a generator, so it has not finished; wait for it"), "unknown");
    }
    this.last = { value };
    const stored = store(value, Boolean(this.options.decode));
    const sort = sorted(this.options.classifyOk, value as never);
    if (!sort) return { returned: stored };
    return failure("json" in stored ? stored.json : "the tool's result reported a failure", sort);
  }

  private raised(error: unknown, sort: Class | undefined, kept?: string): unknown {
    this.last = { error };
    return failure(describe(error), sort ?? "unknown", kept);
  }

  private kept(error: unknown): string | undefined {
    const kind = this.options.replayErrors?.find((it) => it === (error as object | undefined)?.constructor);
    const stored = kind && store([kind.name, [(error as Error).message], { ...(error as object) }]);
    return stored && "json" in stored ? stored.json : undefined;
  }

  /** The error that an earlier run threw. */
  rebuilt(kept: string): Error | undefined {
    const stored = load(kept);
    const [name, given, properties] = (Array.isArray(stored) ? stored : []) as [string?, unknown[]?, object?];
    const kind = this.options.replayErrors?.find((it) => it.name === name);
    return kind && Object.assign(Object.setPrototypeOf(new Error(String(given?.[0])), kind.prototype), properties);
  }
}

function sorted<T>(classify: ((outcome: T) => Class | undefined) | undefined, outcome: T): Class | undefined {
  try {
    return classify?.(outcome);
  } catch {
    warn("`classify` threw, so the call is in doubt");
    return "unknown";
  }
}

function failure(message: string, sort: Class, kept?: string): unknown {
  const [name, code] = Array.isArray(sort) ? [sort[0], String(sort[1])] : [sort];
  const isKnown = CLASSES.includes(name);
  if (!isKnown) warn("`classify` gave no class that idem knows, so the call is in doubt");
  return { raised: { message, class: isKnown ? name : "unknown", code, kept } };
}
