/** Turns and steps: what tells a retry from a real repeat. */

import { ambient, within } from "./context.js";
import { camelCased, parse } from "./json.js";
import { checked, type Step as StepHandle, type Turn as TurnHandle } from "./native.js";
import type { Receipt } from "./records.js";

/** One attempt at a turn. It starts having seen nothing, so its calls meet those of earlier attempts. */
export class Turn {
  /** @internal */
  constructor(private readonly handle: TurnHandle) {}

  /** The calls of one model response. If the last step was not acknowledged, this is its retry. */
  step(): Step {
    return new Step(this.handle.step());
  }

  /** What has been acknowledged, as text for `Ledger.resume`. */
  checkpoint(): string {
    return this.handle.checkpoint();
  }

  /** Stops the record `key` from holding this attempt's calls, as `replan: "block"` needs. */
  release(key: string): void {
    checked(() => this.handle.release(key));
  }
}

/** The tool calls of one model response. */
export class Step {
  /** @internal */
  constructor(private readonly handle: StepHandle) {}

  /** Runs `work` as the call that the model named `callId`. Identical calls under different ids each run. */
  call<T>(callId: string, work: () => T): T {
    return within({ scope: ambient().scope.inStep(this.handle, callId) }, work);
  }

  /** Runs `work` in this step, under no call id. */
  scope<T>(work: () => T): T {
    return this.call("", work);
  }

  /** What to store beside that call's result, in a step from `Ledger.stepAfter`. */
  stamp(callId = ""): string | undefined {
    return this.handle.stamp(callId) ?? undefined;
  }

  /** A step of the sub-agent or branch `name`, which must be the same on every retry. */
  lane(name: string): Step {
    return new Step(checked(() => this.handle.lane(name)));
  }

  /** Says that the results are in the transcript: from the next step on, an identical call is new. */
  acknowledge(): void {
    this.handle.acknowledge();
  }

  /** Says that the model was not shown that call's result, as after a timeout of yours. */
  discard(callId = ""): void {
    this.handle.discard(callId);
  }

  /** The receipts of its calls, nested ones included, in the order in which they ended. */
  receipts(): Receipt[] {
    return parse<object[]>(this.handle.receipts()).map(camelCased<Receipt>);
  }

  get turn(): Turn {
    return new Turn(this.handle.turn());
  }
}
