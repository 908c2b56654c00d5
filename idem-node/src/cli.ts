#!/usr/bin/env node
/** The `idem` command. */

import { native } from "./native.js";

// Node's own handlers would end the process before the command had closed its ledger.
// Taking a listener off gives a signal back to the system.
const ignore = (): void => {};
for (const signal of ["SIGINT", "SIGTERM"] as const) process.on(signal, ignore).off(signal, ignore);

process.exitCode = native.command(process.argv.slice(2));
