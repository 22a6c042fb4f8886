// Builds twinseal.xpi, twinseal-bridge.xpi and the web reader, read.html, reproducibly in dist/.

import { createHash } from "node:crypto";
import { mkdirSync, readdirSync, readFileSync, renameSync, statSync, writeFileSync } from "node:fs";
import { basename, dirname, sep } from "node:path";
import { build } from "esbuild";
import { zipSync } from "fflate";
import { buildLocales, buildReaderMessages } from "./build-locales.ts";
import { localBlobPlugin } from "./local-blob-plugin.ts";

const KEY_SERVER_DIRECTORY = "../keyserver/twinseal_keyserver";

const commonOptions = {
  bundle: true,
  write: false,
  outdir: "dist",
  entryNames: "[name]",
  target: "firefox153",
  loader: { ".css": "text" },
  plugins: [localBlobPlugin],
};

function readLicences() {
  const { packages } = JSON.parse(readFileSync("package-lock.json", "utf8"));
  return Object.entries(packages).flatMap(([directory, { dev }]) => {
    const file =
      directory && !dev && readdirSync(directory).find((name) => /^licen[cs]e/i.test(name));
    return file ? [[basename(directory), readFileSync(`${directory}/${file}`)]] : [];
  });
}

/** Zips `bundles`, `files` and `staticDirectory`, whose manifest gets package.json's version. */
function packAddon(bundles, staticDirectory, files) {
  for (const { path, contents } of bundles.flatMap((bundle) => bundle.outputFiles)) {
    files[basename(path)] = contents;
  }
  for (const path of readdirSync(staticDirectory, { recursive: true }).sort()) {
    if (statSync(`${staticDirectory}/${path}`).isFile()) {
      files[path.replaceAll(sep, "/")] = readFileSync(`${staticDirectory}/${path}`);
    }
  }
  const { version } = JSON.parse(readFileSync("package.json", "utf8"));
  const manifest = { ...JSON.parse(files["manifest.json"]), version };
  files["manifest.json"] = Buffer.from(JSON.stringify(manifest, null, 2));
  return zipSync(files, { mtime: "2000-01-01T00:00:00" });
}

async function buildAddon() {
  const pages = ["background", "pages/settings", "pages/panel", "pages/dialog"];
  const bundles = await Promise.all([
    build({
      ...commonOptions,
      format: "esm",
      entryPoints: pages.map((page) => `src/addon/${page}.ts`),
    }),
    build({ ...commonOptions, format: "iife", entryPoints: ["src/addon/display/pane.ts"] }),
  ]);
  const files = buildLocales();
  for (const [name, text] of readLicences()) files[`licences/${name}.txt`] = text;
  return packAddon(bundles, "static", files);
}

async function buildBridge() {
  const entryPoints = ["src/bridge/page.ts", "src/bridge/experiment/api.ts"];
  const bundle = await build({ ...commonOptions, format: "iife", entryPoints });
  const files = { "icon.svg": readFileSync("static/icons/idle.svg") };
  return packAddon([bundle], "static-bridge", files);
}

async function buildMinifiedBundle(file, options) {
  // Older than the supported browsers, so that those can still run the version check.
  const target = ["chrome110", "firefox115", "safari16.4"];
  const entryPoints = [`src/web-reader/${file}`];
  const settings = {
    ...commonOptions,
    format: "iife",
    target,
    minify: true,
    entryPoints,
    ...options,
  };
  return (await build(settings)).outputFiles[0].text;
}

async function buildReader() {
  const define = {
    MESSAGES: JSON.stringify(buildReaderMessages()),
    WORKER_SOURCE: JSON.stringify(await buildMinifiedBundle("worker.ts")),
    API_WORKER_SOURCE: JSON.stringify(await buildMinifiedBundle("api-worker.ts")),
    LINK_WORKER_SOURCE: JSON.stringify(await buildMinifiedBundle("link/worker.ts")),
  };
  // HTML, 4.12.1.3: an unescaped "<!--" changes where the parser ends the script.
  const script = (await buildMinifiedBundle("page.ts", { define })).replaceAll("<!--", "\\x3C!--");
  const style = await buildMinifiedBundle("reader.css", { loader: {} });
  const policy = [
    "default-src 'none'",
    `script-src 'sha256-${createHash("sha256").update(script).digest("base64")}'`,
    "worker-src blob:",
    "style-src 'unsafe-inline'", // for the message's own styles
    "img-src data:",
    "connect-src 'self'", // until src/web-reader/network.ts sets 'none'
    "form-action 'none'",
    "base-uri 'none'",
  ];
  const icon = readFileSync("static/icons/idle.svg").toString("base64");
  const credits = readLicences().map(([name, text]) => `${name}\n\n${text}`.replace(/--+|\r/g, ""));
  return readFileSync("src/web-reader/reader.html", "utf8")
    .replaceAll("\r", "")
    .replace("POLICY", policy.join("; "))
    .replaceAll("ICON", `data:image/svg+xml;base64,${icon}`)
    .replace("</style>", (end) => style + end)
    .replace("</script>", (end) => script + end)
    .concat(`<!-- This page includes:\n\n${credits.join("\n\n")}-->\n`);
}

/** Writes `path` atomically, because a key server or a test may be reading it. */
function writeFileAtomically(path, content) {
  mkdirSync(dirname(path), { recursive: true });
  writeFileSync(`${path}.${process.pid}`, content);
  renameSync(`${path}.${process.pid}`, path);
}

const [xpi, bridge, page] = await Promise.all([buildAddon(), buildBridge(), buildReader()]);
for (const directory of ["dist", KEY_SERVER_DIRECTORY]) {
  writeFileAtomically(`${directory}/twinseal.xpi`, xpi);
  writeFileAtomically(`${directory}/twinseal-bridge.xpi`, bridge);
  writeFileAtomically(`${directory}/read.html`, page);
}
