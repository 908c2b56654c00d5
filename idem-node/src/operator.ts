/** Looking into a ledger, and settling its calls from outside. */

import { argumentJson } from "./arguments.js";
import { drive, type Job, type Question, valueOf } from "./drive.js";
import { Effect } from "./effect.js";
import { camelCased, mapValues } from "./json.js";
import { checked, type Ledger, type Task } from "./native.js";
import { finding, type Resolution, type Span, type Verdict } from "./options.js";
import type { CallRecord, Entry, Page, Recap, Reconciled, Removed, State, ToolStats } from "./records.js";
import { Run } from "./run.js";

export interface Filter {
  state?: State | State[];
  tool?: string;
  conversation?: string;
  turn?: string;
  /** The start of a key, or a provider key. */
  key?: string;
  /** Text in the arguments, in any case. */
  text?: string;
  since?: Date;
  before?: Date;
  cursor?: string | null;
  limit?: number;
}

/** Who decided, and what they checked. Both go into the history. */
export interface Decision {
  by: string;
  reason: string;
}

const record = camelCased<CallRecord>;

export class Operations {
  /** @internal */
  readonly handle: Ledger;

  /** @internal */
  constructor(handle: Ledger) {
    this.handle = handle;
  }

  private async ask<T>(request: object, asked?: (task: Task, question: Question) => Job): Promise<T> {
    const task = checked(() => this.handle.operate(JSON.stringify(request)));
    return valueOf(await drive(task, asked && ((question) => asked(task, question))));
  }

  /** Waits for the writes that no caller waits for. A normal exit does this too. */
  async flush(): Promise<void> {
    await this.ask({ flush: {} });
  }

  /** Settles the call that sent `providerKey`, on its provider's word. It can be repeated. */
  async confirm(providerKey: string, resolution: Resolution): Promise<CallRecord> {
    return record(await this.ask({ confirm: { provider_key: providerKey, word: finding(resolution) } }));
  }

  /** Asks each tool's verifier about its calls in doubt, and never runs a tool. A part is `tool/label`. */
  async reconcile(verifiers: Record<string, (first: Run) => Verdict | PromiseLike<Verdict>>): Promise<Reconciled> {
    return this.ask({ reconcile: { tools: Object.keys(verifiers) } }, (task, question) => {
      const verify = question.ask === "verify" ? verifiers[question.tool] : undefined;
      return new Effect({ run: () => {}, verify }).verifying(new Run(task.run()));
    });
  }

  /** What a turn's writes came to, for a model that is retried or has lost its history. */
  async recap(conversation: string, turn: string): Promise<Recap> {
    const recap = await this.ask<Record<string, string | object[]>>({ recap: { conversation, turn } });
    return camelCased(mapValues(recap, (it) => (Array.isArray(it) ? it.map(record) : it)));
  }

  async records({ state = [], since, before, ...filter }: Filter = {}): Promise<Page> {
    const records = { ...filter, state: [state].flat(), since: since?.getTime(), before: before?.getTime() };
    const page = await this.ask<Page>({ records });
    return { ...page, records: page.records.map(record) };
  }

  async record(key: string): Promise<CallRecord | null> {
    const found = await this.ask<object | null>({ record: { key } });
    return found && record(found);
  }

  /** The record that answers a new call with this key. Several `key` arguments make an object. */
  async latest(tool: string, businessKey: unknown): Promise<CallRecord | null> {
    const found = await this.ask<object | null>({ latest: { tool, value: argumentJson("key", businessKey) } });
    return found && record(found);
  }

  /** The calls that were made inside another. */
  async parts(key: string): Promise<CallRecord[]> {
    return (await this.ask<object[]>({ parts: { key } })).map(record);
  }

  /** All that happened to a record, oldest first. */
  async history(key: string): Promise<Entry[]> {
    return (await this.ask<object[]>({ history: { key } })).map(camelCased<Entry>);
  }

  async stats(period: Span = "24h"): Promise<ToolStats[]> {
    return (await this.ask<object[]>({ stats: { period } })).map(camelCased<ToolStats>);
  }

  /** Settles a call in doubt on an operator's word, unless it has changed since it was read. */
  async resolve(seen: CallRecord, resolution: Resolution, who: Decision): Promise<CallRecord> {
    return this.decide(seen, { resolve: finding(resolution) }, who);
  }

  /** Lets a call that awaits approval run once, when it is next made, with the record's arguments. */
  async approve(seen: CallRecord, who: Decision): Promise<CallRecord> {
    return this.decide(seen, "approve", who);
  }

  async deny(seen: CallRecord, who: Decision): Promise<CallRecord> {
    return this.decide(seen, "deny", who);
  }

  /** Lets a business key that is done or has failed run again. */
  async reopen(seen: CallRecord, who: Decision): Promise<CallRecord> {
    return this.decide(seen, "reopen", who);
  }

  private async decide({ key, runs, approvalRequest }: CallRecord, decision: unknown, who: Decision): Promise<CallRecord> {
    return record(await this.ask({ decide: { seen: { key, runs, approval_request: approvalRequest }, decision, ...who } }));
  }

  /** Erases a conversation's settled records. A redelivered turn of it would then run again. */
  async erase(conversation: string): Promise<Removed> {
    return this.ask({ erase: { conversation } });
  }

  /** Sweeps expired records now. An open ledger does this by itself. */
  async purge(): Promise<Removed> {
    return this.ask({ purge: {} });
  }
}
