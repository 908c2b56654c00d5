/** What a ledger says of its calls. The fields are those of `idem --json`. */

export type State =
  | "pending"
  | "done"
  | "failed"
  | "not_applied"
  | "unknown"
  | "attached"
  | "rejected"
  | "partly"
  | "awaiting_approval";

/** The account of one call. */
export interface Receipt {
  tool: string;
  key: string;
  outcome: string;
  replayed: boolean;
  callId: string | null;
  parent: string | null;
  /** That of the earlier run, if its outcome was given back. */
  ageSeconds: number | null;
  /** What to tell a model beside the result. */
  notice: string | null;
}

/** A call as the ledger has it. Its arguments and result are JSON, and its times RFC 3339. */
export interface CallRecord {
  key: string;
  providerKey: string;
  namespace: string;
  tool: string;
  state: State;
  conversation: string | null;
  turn: string | null;
  callId: string | null;
  worker: string | null;
  businessKey: unknown;
  arguments: unknown;
  hasResult: boolean;
  result: unknown;
  error: string | null;
  errorCode: string | null;
  runs: number;
  replays: number;
  createdAt: string;
  changedAt: string;
  unknownSince: string | null;
  expiresAt: string | null;
  tombstone: boolean;
  parent: string | null;
  attachedTo: string | null;
  round: number;
  undone: boolean;
  reopened: boolean;
  undoes: string | null;
  approvalRequest: number | null;
  approved: boolean;
  partial: { done: unknown; remainder: unknown } | null;
}

/** One line of a record's history. */
export interface Entry {
  at: string;
  event: string;
  state: State;
  runs: number;
  count: number;
  conversation: string | null;
  turn: string | null;
  callId: string | null;
  worker: string | null;
  by: string | null;
  detail: string | null;
}

/** Records, newest first. With a `cursor`, another page follows. */
export interface Page {
  records: CallRecord[];
  cursor: string | null;
}

/** The writes of one turn. `text` is for a prompt. */
export interface Recap {
  text: string;
  ran: CallRecord[];
  running: CallRecord[];
  unknown: CallRecord[];
  awaitingApproval: CallRecord[];
}

/** What one pass made of the records in doubt. */
export interface Reconciled {
  settled: number;
  undecided: number;
  deferred: number;
  unverifiable: number;
}

/** What an erasure or a purge did. Unresolved records are `kept`. */
export interface Removed {
  deleted: number;
  tombstoned: number;
  kept: number;
}

/** What a tool's calls came to in a period, and how many are `unknown` now. */
export interface ToolStats {
  tool: string;
  ran: number;
  resent: number;
  replayed: number;
  held: number;
  conflicts: number;
  inDoubt: number;
  inFlight: number;
  barred: number;
  succeededTwice: number;
  unknown: number;
}
