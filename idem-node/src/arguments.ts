/** The JSON form of an argument. `docs/formats.md` specifies it, and keys depend on every byte. */

import { types } from "node:util";
import { Invalid } from "./errors.js";
import { isPlainObject } from "./json.js";
import { checked, native } from "./native.js";

const MAX_DEPTH = 100;

export function argumentJson(name: string, value: unknown): string {
  try {
    return encode(value, 0);
  } catch (cause) {
    throw new Invalid(`the argument \`${name}\` is refused, so nothing ran: ${(cause as Error).message}`, { cause });
  }
}

export function canonical(json: string): string {
  return checked(() => native.canonical(json));
}

function encode(value: unknown, depth: number): string {
  if (depth > MAX_DEPTH) throw new Error("it contains itself, or is nested too deeply");
  const inner = (item: unknown): string => encode(item, depth + 1);
  if (value === null || value === undefined) return "null";
  if (typeof value === "number" && !Number.isFinite(value)) throw new Error(`${value} is not a number that JSON has`);
  if (["string", "number", "boolean"].includes(typeof value)) return JSON.stringify(value);
  if (typeof value === "bigint") return String(value);
  if (Array.isArray(value) || types.isUint8Array(value)) return `[${Array.from<unknown, string>(value, inner).join()}]`;
  if (types.isDate(value)) return `"${value.toISOString().replace(/\.?0*Z$/, "Z")}"`;
  if (types.isSet(value)) {
    const items = Array.from(value, (item) => Buffer.from(canonical(inner(item))));
    return `[${items.toSorted(Buffer.compare).join()}]`;
  }
  if (types.isMap(value) || isPlainObject(value)) {
    const members = types.isMap(value) ? [...value] : Object.entries(value);
    const given = members.filter(([, item]) => item !== undefined);
    return `{${given.map(([key, item]) => `${nameOf(inner(key))}:${inner(item)}`).join()}}`;
  }
  const { toJSON, constructor } = value as { toJSON?: () => unknown; constructor?: { name: string } };
  if (typeof toJSON === "function") return inner(toJSON.call(value));
  // An instance can keep what tells it from another in fields that cannot be read.
  throw new Error(`a ${constructor?.name} has no canonical form; pass plain data, or name a client in \`skip\``);
}

function nameOf(key: string): string {
  if (key.startsWith('"')) return key;
  if (/^(null|[[{])/.test(key)) throw new Error("a map's key must be a string, a number or a boolean");
  return `"${canonical(key)}"`;
}
