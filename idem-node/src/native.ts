/** The addon, whose source is `native/lib.rs`. Requests and replies are JSON text. */

import { errorOf } from "./errors.js";
import { parse } from "./json.js";

export interface Tool {
  readonly brand?: "tool";
}

export interface Ledger {
  namespace(name: string): Ledger;
  turn(conversation: string, turn: string): Turn;
  resume(checkpoint: string): Turn;
  stepAfter(conversation: string, turn: string, stamps: string[]): Step;
  operate(request: string): Task;
}

export interface Turn {
  step(): Step;
  checkpoint(): string;
  release(key: string): void;
}

export interface Step {
  stamp(callId: string): string | null;
  lane(name: string): Step;
  acknowledge(): void;
  discard(callId: string): void;
  receipts(): string;
  turn(): Turn;
}

export interface Scope {
  on(ledger: Ledger): Scope;
  inStep(step: Step, callId: string): Scope;
  inFrame(frame: Frame): Scope;
  again(label: string): Scope;
  current(): Run;
  call(tool: Tool, request: string, undo?: Tool, fallback?: Ledger): Task;
  frame(request: string, given?: Ledger, fallback?: Ledger): Frame;
}

export interface Frame {
  end(isError: boolean): string;
}

export interface Run {
  providerKey(): string;
  arguments(): string;
  details(): string;
}

export interface World {
  deliver(): Task;
  request(name: string): Task;
  advance(span: string): Task;
  setOutage(isDown: boolean): void;
  now(): number;
  ledger(): Ledger;
}

export interface Task {
  next(): Promise<string>;
  answer(json: string): void;
  cancel(): void;
  scope(): Scope;
  ledger(): Ledger;
  run(): Run;
  world(): World;
}

interface Addon {
  open(location: string, settings: string): Promise<Ledger>;
  outside(): Scope;
  declare(declaration: string): Tool;
  explore(settings: string): Task;
  canonical(json: string): string;
  noticeWithoutResult(): string;
  flushAll(): string[];
  command(args: string[]): number;
}

export const native: Addon = load();

function load(): Addon {
  const platform = `${process.platform}-${process.arch}`;
  try {
    return require(`../addons/${platform}.node`) as Addon;
  } catch (cause) {
    const fix = "build the package here with `npm install && npm pack`, and keep it out of any bundle";
    throw new Error(`idem-rs could not load its addon for ${platform}; ${fix}`, { cause });
  }
}

/** Throws the addon's error as one of idem's. */
export function rethrow(error: unknown): never {
  const message = (error as Error).message;
  throw message.startsWith('{"kind"') ? errorOf(parse(message)) : error;
}

/** Makes a call of the addon's that can be refused. */
export function checked<T>(call: () => T): T {
  try {
    return call();
  } catch (error) {
    rethrow(error);
  }
}
