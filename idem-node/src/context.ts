/** The ambient context through which a tool with an unchanged signature finds its ledger and step. */

import { AsyncLocalStorage } from "node:async_hooks";
import type { Effect } from "./effect.js";
import { Invalid } from "./errors.js";
import type { Ledger } from "./ledger.js";
import { checked, type Ledger as Handle, native, type Scope } from "./native.js";
import type { Receipt } from "./records.js";
import { Current } from "./run.js";

export interface Context {
  scope: Scope;
  signal?: AbortSignal | undefined;
  /** Those of the parts of the tool whose body this is. */
  compensations?: Map<number, Effect> | undefined;
  collectors: Receipt[][];
}

const storage = new AsyncLocalStorage<Context>();
const outside: Context = { scope: native.outside(), collectors: [] };
let fallback: Ledger | undefined;

export function ambient(): Context {
  return storage.getStore() ?? outside;
}

/** Runs `work`, and all that it starts, with these changes to the ambient context. */
export function within<T>(changes: Partial<Context>, work: () => T): T {
  return storage.run({ ...ambient(), ...changes }, work);
}

export function defaultLedger(): Handle | undefined {
  return fallback?.handle;
}

/** Makes `ledger` the default for calls outside any scope. It can be set once. */
export function init(ledger: Ledger): void {
  if (!ledger?.handle) throw new Invalid("`init` takes a ledger; write `init(await open(location))`");
  if ((fallback ??= ledger) !== ledger) {
    throw new Invalid("another default ledger is already set; call `init` once, and use `ledger.scope` for any other");
  }
}

/** The call whose body is running. Send its `providerKey` to the provider. */
export function current(): Current {
  const { scope, signal } = ambient();
  return new Current(checked(() => scope.current()), signal);
}

/**
 * The host's explicit "do it again": each business key in `work` runs anew, once for `label`.
 * Take the label from what asked for the repeat, so that a retry of the repeat replays.
 */
export function again<T>(label: string, work: () => T): T {
  return within({ scope: ambient().scope.again(label) }, work);
}

/** The value of `work`, and the receipt of its last guarded call, which says if that was a replay. */
export async function withReceipt<T>(work: () => T): Promise<{ value: Awaited<T>; receipt: Receipt | undefined }> {
  const receipts: Receipt[] = [];
  const value = await within({ collectors: [...ambient().collectors, receipts] }, work);
  return { value, receipt: receipts.at(-1) };
}
