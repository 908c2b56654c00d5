/** Opening a ledger, and the handle that users hold. */

import { ambient, within } from "./context.js";
import { snakeCased } from "./json.js";
import { checked, native, rethrow } from "./native.js";
import { Operations } from "./operator.js";
import type { Span } from "./options.js";
import { Step, Turn } from "./turns.js";

/** `docs/api.md` has the defaults. */
export interface Settings {
  lease?: Span;
  wait?: Span;
  settle?: Span;
  retryWindow?: Span;
  timeout?: Span;
  retention?: Span;
  worker?: string;
  encryptionKey?: string;
  token?: string;
}

/** Opens a SQLite file, a `postgres://` database, an `https://` server, or `memory:` for tests. */
export async function open(location: string, settings: Settings = {}): Promise<Ledger> {
  return new Ledger(await native.open(location, JSON.stringify(snakeCased(settings))).catch(rethrow));
}

// No promise is kept after this, and no warning emitted, so it blocks and prints.
process.on("exit", () => native.flushAll().forEach((warning) => console.warn(`IdemWarning: ${warning}`)));

/** One namespace of a store. */
export class Ledger extends Operations {
  /** The same store with separate keys: one namespace for each tenant or environment. */
  namespace(name: string): Ledger {
    return new Ledger(checked(() => this.handle.namespace(name)));
  }

  /** Runs `work` on this ledger, with no turn, which is enough for business keys. */
  scope<T>(work: () => T): T {
    return within({ scope: ambient().scope.on(this.handle) }, work);
  }

  /**
   * Starts a step from the stamps that a transcript has. Nothing needs acknowledging.
   * Both ids must be the same on every retry, so take them from the message or the task.
   */
  stepAfter(conversation: string, turn: string, stamps: readonly (string | null | undefined)[]): Step {
    const given = stamps.filter((stamp) => stamp !== null && stamp !== undefined);
    return new Step(checked(() => this.handle.stepAfter(conversation, turn, given)));
  }

  /** Starts an attempt at a turn, for a host that acknowledges its steps. */
  turn(conversation: string, turn: string): Turn {
    return new Turn(checked(() => this.handle.turn(conversation, turn)));
  }

  /** Continues an attempt from `Turn.checkpoint`. */
  resume(checkpoint: string): Turn {
    return new Turn(checked(() => this.handle.resume(checkpoint)));
  }
}
