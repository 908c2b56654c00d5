/**
 * Stores a result as JSON, and gives it back with its types.
 *
 * Plain JSON is stored as it is, so that Rust can read it too. Anything else is
 * `{"$idem": [plain JSON, shape]}`, where a shape names what JSON has lost. Python uses the same shapes.
 */

import { types } from "node:util";
import { isPlainObject, mapValues, parse } from "./json.js";

const TAG = "$idem";

export type Shape = null | [name: string, ...details: unknown[]];
type Split = [plain: unknown, shape: Shape];
export type Encoded = { json: string } | { unstorable: string };

/** It never throws, since the effect has happened. An instance is stored only if the tool `canDecode` it. */
export function store(value: unknown, canDecode = false): Encoded {
  try {
    const [plain, shape] = split(value, canDecode);
    return { json: JSON.stringify(shape || isTagged(plain) ? { [TAG]: [plain, shape] } : plain) };
  } catch (error) {
    return { unstorable: `${(error as Error).message}; return plain data, or give the tool a \`decode\`` };
  }
}

export function load(json: string): unknown {
  const plain = parse<unknown>(json);
  return isTagged(plain) ? join(...plain[TAG]) : plain;
}

function isTagged(plain: unknown): plain is { [TAG]: Split } {
  return isPlainObject(plain) && TAG in plain;
}

export function split(value: unknown, canDecode: boolean): Split {
  const inner = (item: unknown): Split => split(item, canDecode);
  const shapes = (items: object): Record<string, Shape> =>
    Object.fromEntries(Object.entries(items).flatMap(([at, [, shape]]) => (shape ? [[at, shape]] : [])));
  const ifAny = (name: string, items: object): Shape => {
    const found = shapes(items);
    return Object.keys(found).length > 0 ? [name, found] : null;
  };
  if (value === undefined) return [null, ["undefined"]];
  if (value === null || typeof value === "string" || typeof value === "boolean") return [value, null];
  // One that is this large would be read back as a `BigInt`.
  if (Number.isInteger(value) && !Number.isSafeInteger(value)) return [String(value), ["float"]];
  if (Number.isFinite(value)) return [value, null];
  if (typeof value === "bigint") return [String(value), ["bigint"]];
  if (types.isDate(value)) return [value.toISOString(), ["datetime"]];
  if (types.isUint8Array(value)) return [[...value], [Buffer.isBuffer(value) ? "buffer" : "bytes"]];
  if (types.isMap(value)) {
    const [plain, shape] = inner([...value]);
    return [plain, ["map", shape]];
  }
  if (Array.isArray(value) || types.isSet(value)) {
    const items = Array.from<unknown, Split>(value, inner);
    return [items.map(([plain]) => plain), types.isSet(value) ? ["set", shapes(items)] : ifAny("list", items)];
  }
  if (isPlainObject(value)) {
    const given = Object.entries(value).filter(([, item]) => item !== undefined);
    const members = mapValues(Object.fromEntries(given), inner);
    return [mapValues(members, ([plain]) => plain), ifAny("dict", members)];
  }
  if (canDecode && typeof value === "object") {
    return inner((value as { toJSON?: () => unknown }).toJSON?.() ?? { ...value });
  }
  throw new Error(`a ${(value as object).constructor?.name} could not be rebuilt for a replay`);
}

export function join(plain: unknown, shape: Shape): unknown {
  if (!shape) return plain;
  const [name, details] = shape as [string, Record<string, Shape>];
  const member = (item: unknown, at: string | number): unknown =>
    join(item, Object.hasOwn(details, at) ? (details[at] ?? null) : null);
  switch (name) {
    case "undefined":
      return undefined;
    case "float":
      return Number(plain);
    case "bigint":
      return BigInt(plain as string);
    case "datetime":
      // Python's may have no zone, and is then no instant.
      return /(Z|[+-]\d\d:\d\d)$/.test(plain as string) ? new Date(plain as string) : plain;
    case "bytes":
    case "bytearray":
      return Uint8Array.from(plain as number[]);
    case "buffer":
      return Buffer.from(plain as number[]);
    case "list":
    case "tuple":
      return (plain as unknown[]).map(member);
    case "set":
    case "frozenset":
      return new Set((plain as unknown[]).map(member));
    case "dict":
      return mapValues(plain as Record<string, unknown>, member);
    case "map":
      return new Map(join(plain, shape.at(-1) as Shape) as [unknown, unknown][]);
    case "class":
    case "awaitable":
      return join(plain, shape.at(-1) as Shape);
    default:
      return plain;
  }
}
