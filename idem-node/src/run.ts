/** What a tool, and its `verify`, can learn of the call. */

import { parse } from "./json.js";
import type * as native from "./native.js";

interface Details {
  started_at: number;
  key: string;
  is_resend: boolean;
}

/** The first run under a call's provider key: the one that `verify` asks about. */
export class Run {
  /** @internal */
  constructor(protected readonly handle: native.Run) {}

  /** The idempotency key for the provider. It stays the same across crashes and doubt. */
  get providerKey(): string {
    return this.handle.providerKey();
  }

  /** Its arguments in canonical form, with `"[secret]"` for each secret one. */
  get arguments(): Record<string, unknown> {
    return parse(this.handle.arguments());
  }

  get startedAt(): Date {
    return new Date(parse<Details>(this.handle.details()).started_at);
  }
}

/** The call whose body is running, with what its first run had. */
export class Current extends Run {
  /** The caller's. Pass it on to `fetch`. */
  readonly signal: AbortSignal | undefined;

  /** @internal */
  constructor(handle: native.Run, signal: AbortSignal | undefined) {
    super(handle);
    this.signal = signal;
  }

  /** The name of the call's record. */
  get key(): string {
    return parse<Details>(this.handle.details()).key;
  }

  /** Whether an earlier run was made under this provider key. */
  get isResend(): boolean {
    return parse<Details>(this.handle.details()).is_resend;
  }
}
