// One copy of the code serves `import` and `require`, so that both share a scope.
export * from "./testing.js";
