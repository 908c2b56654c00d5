// Compiles the addon for this machine into addons/. `IDEM_PROFILE=dev` makes a quick, slow one.
import { execFileSync } from "node:child_process";
import { copyFileSync, mkdirSync } from "node:fs";

const profile = process.env.IDEM_PROFILE ?? "release";
const messages = execFileSync(
  "cargo",
  ["build", "--locked", "--profile", profile, "--message-format", "json-render-diagnostics"],
  { encoding: "utf8", stdio: ["ignore", "pipe", "inherit"], maxBuffer: Infinity },
);
const built = messages.trim().split("\n").map((line) => JSON.parse(line));
const { filenames } = built.findLast((it) => it.target?.name === "idem_node");
mkdirSync("addons", { recursive: true });
copyFileSync(
  filenames.find((name) => /\.(so|dylib|dll)$/.test(name)),
  `addons/${process.platform}-${process.arch}.node`,
);

// npm packs no symbolic link.
mkdirSync("dist", { recursive: true });
for (const licence of ["LICENSE-APACHE", "LICENSE-MIT"]) copyFileSync(`../${licence}`, `dist/${licence}`);
