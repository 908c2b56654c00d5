/**
 * Proves your tools under faults, against your own fakes. `docs/production.md` explains the faults.
 *
 *     await explore(async (world) => {
 *       const bank = new FakeBank(world); // it passes each request through `world.request`
 *       await world.deliver(() => refund({ bank, order: "O7" }));
 *       assert.equal(bank.refunds.size, 1);
 *     });
 */

import { AssertionError } from "node:assert";
import { drive, type Job, valueOf } from "./drive.js";
import { describe } from "./errors.js";
import { snakeCased } from "./json.js";
import { Ledger, type Settings } from "./ledger.js";
import { checked, native, type Task, type World as Handle } from "./native.js";
import type { Span } from "./options.js";

export { Died } from "./drive.js";

/** A request or its reply was lost. As on a network, the sender cannot tell which. */
export class NoReply extends Error {
  override name = "NoReply";
}

export interface Setup {
  /** Those of each process's ledger. */
  options?: Settings;
  /** The pause before each retry of `deliver`. */
  retryAfter?: Span[];
  /** With 2, each recovery meets every fault too. */
  faultsPerRun?: number;
  /** One run, with these faults, such as `["die-after refund#1"]`. */
  only?: string[];
}

/** A ledger's store, its clock, and a process that can die. Its waits take no time. */
export class World {
  /** @internal */
  constructor(private readonly handle: Handle) {}

  /** Carries a request to a fake, whose work is `serve`. A fault can strike there or back. */
  async request<T>(name: string, serve: () => T | PromiseLike<T>): Promise<T> {
    return finish(this.handle.request(name), () => ({ work: serve }));
  }

  /** Does `work` in its ledger's scope as a queue would: again after an error or a death. */
  async deliver<T>(work: (ledger: Ledger) => T | PromiseLike<T>): Promise<T> {
    const task = this.handle.deliver();
    return finish(task, () => ({ work: () => work(new Ledger(task.ledger())), context: { scope: task.scope() } }));
  }

  /** Makes the clock jump, and does the background work that is then due. */
  async advance(span: Span): Promise<void> {
    valueOf(await drive(checked(() => this.handle.advance(JSON.stringify(span)))));
  }

  takeLedgerDown(): void {
    this.handle.setOutage(true);
  }

  restoreLedger(): void {
    this.handle.setOutage(false);
  }

  /** The time, for a fake that forgets its keys. */
  get now(): Date {
    return new Date(this.handle.now());
  }

  /** The ledger of the present process. It works until that dies. */
  get ledger(): Ledger {
    return new Ledger(this.handle.ledger());
  }
}

/**
 * Runs `scenario` with no fault, and then with each fault at each point. Gives each run's faults.
 * The first run that throws becomes an `AssertionError` that tells its story.
 */
export async function explore(scenario: (world: World) => unknown, setup: Setup = {}): Promise<string[][]> {
  const settings = JSON.stringify({ ...snakeCased(setup), options: snakeCased(setup.options ?? {}) });
  const task = checked(() => native.explore(settings));
  return finish(task, () => ({ work: () => scenario(new World(task.world())) }));
}

/** Drives a task that may ask for the test's own function any number of times. */
async function finish<T>(task: Task, bind: () => Pick<Job, "work" | "context">): Promise<T> {
  let last = { value: undefined } as { value: unknown } | { error: unknown };
  const returned = (value: unknown): void => void (last = { value });
  const raised = (error: unknown): string => describe((last = { error }).error);
  const ending = await drive(task, () => ({ ...bind(), returned, raised }));
  if (ending.end === "own") {
    if ("error" in last) throw last.error;
    return last.value as T;
  }
  if (ending.end === "error" && ending.error.kind === "NoReply") throw new NoReply(ending.error.message);
  if (ending.end === "error" && ending.error.kind === "Panic") {
    const story = ending.error.message.replace(/Setup::new\(\)\.only\((.*)\)/, "{ only: $1 }");
    throw new AssertionError({ message: story.replaceAll("World::", "world.") });
  }
  return valueOf(ending);
}
