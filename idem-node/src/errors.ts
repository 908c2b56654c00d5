/** Why idem did not run a tool or replay its result. A tool's own errors are never wrapped. */

import { camelCased } from "./json.js";
import type { CallRecord } from "./records.js";

/** The base of idem's errors. */
export class IdemError extends Error {
  override name = this.constructor.name;
  /** What to tell a model in place of a result, unless the mistake is the program's. */
  notice: string | null = null;
  /** Whether the same call, made later, can get another answer without anyone's help. */
  retryable = false;
  /** The records that it is about. Only a hold has more than one. */
  records: CallRecord[] = [];

  get record(): CallRecord | undefined {
    return this.records[0];
  }
}

/** An earlier run may have taken effect, and nothing that the tool declares makes another safe. */
export class Unknown extends IdemError {}
/** Another caller was still running this call when `wait` ran out. */
export class InFlight extends IdemError {}
/** The key was first used with other arguments. */
export class Conflict extends IdemError {
  /** The arguments that differ. */
  fields: string[] = [];
}
/** The call may be a reworded repeat of one whose outcome the model has not seen. */
export class Held extends IdemError {}
/** An earlier run failed for good. */
export class Failed extends IdemError {}
/** The provider or an approver refused this call, and nothing happened. */
export class Rejected extends IdemError {}
/** Some of an earlier run happened. `record.partial` says which, and what is left. */
export class Partly extends IdemError {}
/** An earlier run was undone, and this call could be a late retry of that run. */
export class Undone extends IdemError {}
/** The call has not run, and waits for `Ledger.approve`. */
export class AwaitingApproval extends IdemError {}
/** An earlier run took effect, but its result cannot be given back. */
export class ResultUnavailable extends IdemError {}
/** The call is outside every scope, and there is no default ledger. */
export class NoLedger extends IdemError {}
/** The call is outside every scope, in a process that serves several namespaces. */
export class NoScope extends IdemError {}
/** A tool with no business key was called outside a step. */
export class NoTurn extends IdemError {}
/** Two functions use one tool name, so each would replay the other's results. */
export class NameClash extends IdemError {}
/** A name, an argument, an option or a use of the library is refused. */
export class Invalid extends IdemError {}
/** The record cannot be resolved, approved, denied or reopened as asked. */
export class Unresolvable extends IdemError {}
/** The ledger could not be read or written. The tool did not run. */
export class StoreError extends IdemError {}

const KINDS: Record<string, typeof IdemError> = {
  AwaitingApproval,
  Conflict,
  Failed,
  Held,
  InFlight,
  Invalid,
  NameClash,
  NoLedger,
  NoScope,
  NoTurn,
  Partly,
  Rejected,
  ResultUnavailable,
  StoreError,
  Undone,
  Unknown,
  Unresolvable,
};

/** An error as the addon gives it. */
export interface Problem {
  kind: string;
  message: string;
  notice: string | null;
  retryable: boolean;
  records: object[];
  fields: string[];
  /** The tool's own error, as `replayErrors` has stored it. */
  kept: string | null;
}

export function errorOf(problem: Problem, options?: ErrorOptions): IdemError {
  const error = new (KINDS[problem.kind] ?? IdemError)(problem.message, options);
  error.notice = problem.notice;
  error.retryable = problem.retryable;
  error.records = problem.records.map(camelCased<CallRecord>);
  if (error instanceof Conflict) error.fields = problem.fields;
  return error;
}

/** A thrown value as it is stored. */
export function describe(error: unknown): string {
  try {
    return String(error).toWellFormed();
  } catch {
    return "the tool threw a value that has no text";
  }
}
