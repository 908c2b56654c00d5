/** What an adapter does around a framework's tool call. */

import { argumentJson } from "./arguments.js";
import { ambient, defaultLedger, within } from "./context.js";
import { IdemError, ResultUnavailable } from "./errors.js";
import { isPlainObject, mapValues, parse } from "./json.js";
import type { Ledger } from "./ledger.js";
import { checked, type Frame as Handle, type Scope } from "./native.js";

/** Where an agent's calls are recorded. A sub-agent inherits all of it. */
export interface Wiring {
  ledger?: Ledger;
  conversation?: string;
  /** The id of the user's message, or any other that is the same on every retry of the request. */
  turn?: string;
  lane?: string;
}

/** A call as the model wrote it. */
export interface Asked {
  id: string;
  name: string;
  input: unknown;
}

/** What goes with a tool's result. If idem has `refused` the call, the notice takes the place of its error. */
export interface Told {
  mark: unknown;
  notice: string | null;
  refused: boolean;
  /** The tool has made a guarded call. */
  guarded: boolean;
}

export class Frame {
  private readonly handle: Handle;
  private readonly scope: Scope;

  /** `marks` are those before the response, which is numbered, and has made `calls` so far. */
  constructor({ ledger, conversation, turn, lane }: Wiring, callId: string, response: number, calls: Asked[], marks: unknown[]) {
    const request = JSON.stringify({
      conversation,
      turn,
      lane,
      response,
      found: [null, null],
      call_id: callId,
      calls: calls.map(({ id, name, input }) => ({ id, name, arguments: members(input) })),
      marks: marks.map((mark) => JSON.stringify(mark)),
    });
    const outer = ambient().scope;
    this.handle = checked(() => outer.frame(request, ledger?.handle, defaultLedger()));
    this.scope = outer.inFrame(this.handle);
  }

  run<T>(signal: AbortSignal | undefined, work: () => T): T {
    return within({ scope: this.scope, signal }, work);
  }

  end(failure?: { error: unknown }): Told {
    const error = failure?.error;
    if (error instanceof ResultUnavailable) return { ...this.end(), notice: error.notice, refused: true };
    const told = parse<Told>(this.handle.end(failure !== undefined));
    return error instanceof IdemError && error.notice && !told.notice ? { ...told, notice: error.notice, refused: true } : told;
  }
}

function members(input: unknown): Record<string, string> {
  const given = Object.entries(isPlainObject(input) ? input : { "": input }).filter(([, value]) => value !== undefined);
  return mapValues(Object.fromEntries(given.map(([name, value]) => [name.toWellFormed(), value])), (value, name) => {
    try {
      return argumentJson(name, value);
    } catch {
      // It is like no other, and is refused if a guarded function is given it.
      return `unreadable ${Math.random()}`;
    }
  });
}
