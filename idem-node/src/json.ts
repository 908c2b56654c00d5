/** Reads JSON without rounding an integer: one that a number cannot hold becomes a `BigInt`. */

const MAY_BE_WIDE = /\d{16}/;
const STRING_OR_NUMBER = /"[^"\\]*(?:\\.[^"\\]*)*"|-?\d[\d.eE+-]*/g;
const WIDE = `wide:${Math.random()}:`;

export function parse<T>(text: string): T {
  if (!MAY_BE_WIDE.test(text)) return JSON.parse(text) as T;
  // Node 20 does not show a reviver a number's text.
  const marked = text.replace(STRING_OR_NUMBER, (token) =>
    /^-?\d+$/.test(token) && !Number.isSafeInteger(Number(token)) ? `"${WIDE}${token}"` : token,
  );
  return JSON.parse(marked, (_, value: unknown) =>
    typeof value === "string" && value.startsWith(WIDE) ? BigInt(value.slice(WIDE.length)) : value,
  ) as T;
}

/** An object that no class has made, in any realm. */
export function isPlainObject(value: unknown): value is Record<string, unknown> {
  if (typeof value !== "object" || value === null) return false;
  const prototype: unknown = Object.getPrototypeOf(value);
  return prototype === null || Object.getPrototypeOf(prototype) === null;
}

export function mapValues<A, B>(object: Record<string, A>, map: (value: A, name: string) => B): Record<string, B> {
  return Object.fromEntries(Object.entries(object).map(([name, value]) => [name, map(value, name)]));
}

export function snakeCased(object: object): Record<string, unknown> {
  const renamed = (name: string): string => name.replace(/[A-Z]/g, (letter) => `_${letter.toLowerCase()}`);
  const given = Object.entries(object).filter(([, value]) => value !== undefined);
  return Object.fromEntries(given.map(([name, value]) => [renamed(name), value]));
}

export function camelCased<T>(object: object): T {
  const renamed = (name: string): string => name.replace(/_(.)/g, (_, letter: string) => letter.toUpperCase());
  return Object.fromEntries(Object.entries(object).map(([name, value]) => [renamed(name), value])) as T;
}
