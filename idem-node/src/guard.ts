/** Guards a function, or one of several effects inside it. */

import { types } from "node:util";
import { argumentJson, canonical } from "./arguments.js";
import { call, type Request } from "./call.js";
import { Effect } from "./effect.js";
import { Invalid } from "./errors.js";
import { isPlainObject, mapValues, parse } from "./json.js";
import { type CallOptions, declare, type Options, type PartOptions } from "./options.js";
import { join, split } from "./results.js";
import type { Run } from "./run.js";

type Members = Record<string, unknown>;

/**
 * Runs `tool` once for each intent, and gives every retry that run's result.
 *
 *     const refund = idempotent({ name: "refund", key: "order" }, async ({ order, cents }: Refund) => { … });
 *
 * The tool takes one object, whose members are its arguments.
 */
export function idempotent<A, R, O extends CallOptions = CallOptions>(
  options: Options<NoInfer<A>, NoInfer<R>>,
  tool: (args: A, options: O) => R | PromiseLike<R>,
): (args: unknown extends A ? void | object : A, options?: O) => Promise<R> {
  if (typeof tool !== "function" || !options?.name) throw new Invalid("write `idempotent({ name }, tool)`");
  if (types.isGeneratorFunction(tool)) {
    throw new Invalid("a generator returns before it acts; guard the function that has the effect");
  }
  const [key, ignore, secret, skip] = [options.key, options.ignore, options.secret, options.skip].map(
    (names): string[] => [names ?? []].flat() as string[],
  ) as [string[], string[], string[], string[]];
  const defaults = mapValues((options.default ?? {}) as Members, (value, name) => argumentJson(name, value));
  const site = String(tool).toWellFormed();
  const declared = declare(options, { key, ignore, secret, skip, default: defaults, site });

  return async function guarded(this: unknown, given: unknown = {}, callOptions?: O, ...rest: unknown[]) {
    if (!isPlainObject(given) || !isCallOptions(callOptions) || rest.length > 0) {
      const fix = "takes one plain object of arguments, and then `{ signal }` at most";
      throw new Invalid(`\`${options.name}\` did not run: it ${fix}, since anything else would not be in its key`);
    }
    const missing = secret.find((name) => !(name in given));
    if (missing) {
      const fix = "correct the name, or pass the argument as `null`";
      throw new Invalid(`the secret \`${missing}\` is not among the arguments, so nothing was stored or run; ${fix}`);
    }
    // The tool starts later, and must see what was recorded although the caller reuses its object.
    const args = { ...given } as A & Members;
    const entries = Object.entries(args);
    const recorded = entries.filter(([name, value]) => value !== undefined && !skip.includes(name));
    const skipped = Object.fromEntries(entries.filter(([name]) => skip.includes(name))) as Partial<A>;
    const { approval, before, verify } = options;
    const effect = new Effect(
      {
        run: (first) => tool.call(this, asFirst(args, first) as A, callOptions ?? ({} as O)),
        before: () => before?.call(this, args),
        verify: (first) => verify?.call(this, first, skipped),
      },
      options,
    );
    return (await call({
      tool: declared,
      effect,
      members: mapValues(Object.fromEntries(recorded), (value, name) => argumentJson(name, value)),
      needsApproval: Boolean(typeof approval === "function" ? approval.call(this, args) : approval),
      signal: callOptions?.signal ?? callOptions?.abortSignal,
    })) as R;
  };
}

/**
 * Runs `effect` with a record and a provider key of its own. When a `resumable` tool runs again, its
 * finished parts replay. Each label can succeed once in a run.
 */
export async function part<R>(
  label: string,
  effect: () => R | PromiseLike<R>,
  { compensate, ...options }: PartOptions<NoInfer<R>> = {},
): Promise<R> {
  const functions = {
    run: () => effect(),
    before: () => options.before?.(),
    verify: (first: Run) => options.verify?.(first, undefined),
  };
  const [tool, undo] = [declare(options, { name: label }), compensate && undoing(compensate)];
  return (await call({ tool, effect: new Effect(functions, options), undo })) as R;
}

function undoing<R>({ label, undo, ...options }: NonNullable<PartOptions<R>["compensate"]>): Request["undo"] {
  const of = (value: unknown): Effect => new Effect({ run: () => undo(value as R) }, options);
  return { tool: declare(options, { name: label }), of };
}

function isCallOptions(options: unknown): boolean {
  if (options === undefined) return true;
  if (!isPlainObject(options)) return false;
  return "toolCallId" in options || Object.keys(options).every((name) => name === "signal" || name === "abortSignal");
}

/** Providers refuse changed parameters under a used key, and people approve a wording. */
function asFirst(args: Members, first: Record<string, string | null>): Members {
  const restored = { ...args };
  for (const [name, json] of Object.entries(first)) {
    const isFirst = (value: unknown): boolean => canonical(argumentJson(name, value)) === json;
    if (json === null) delete restored[name];
    else if (args[name] === undefined || !isFirst(args[name])) restored[name] = like(args[name], json, isFirst);
  }
  return restored;
}

/** The stored value with the types of `own`, or `own` if it does not fit them. */
function like(own: unknown, json: string, isFirst: (value: unknown) => boolean): unknown {
  try {
    const value = join(parse(json), own === undefined ? null : split(own, false)[1]);
    return isFirst(value) ? value : own;
  } catch {
    return own;
  }
}
