/** idem makes an LLM agent's tool calls safe to retry. Wrap a tool in `idempotent`, and `open` a ledger. */

export { again, current, init, withReceipt } from "./context.js";
export {
  AwaitingApproval,
  Conflict,
  Failed,
  Held,
  IdemError,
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
} from "./errors.js";
export { idempotent, part } from "./guard.js";
export { Ledger, open, type Settings } from "./ledger.js";
export type { Decision, Filter } from "./operator.js";
export type { CallOptions, Class, Options, PartOptions, Resolution, Span, Verdict } from "./options.js";
export type * from "./records.js";
export type { Current, Run } from "./run.js";
export type { Step, Turn } from "./turns.js";
