// The performance targets, and what the sections measured of them.
import { heading, table } from "./markdown.js"

const TARGETS = {
  peerCalls: ["Calls for five tasks", "Half of the best peer's"],
  earlierCalls: ["Calls for five tasks", "Half of the earlier release's"],
  peerBytes: ["Reply bytes for five tasks", "Fewer than each peer's"],
  earlierBytes: ["Reply bytes for five tasks", "A third of the earlier release's"],
  mean: [
    "Geometric mean of read, edit, search and shell",
    "2x faster than coding-tools-mcp and Desktop Commander",
  ],
  meanOfFiles: ["The same without shell", "Ahead of both"],
  rareInLarge: ["A rare identifier in 20,000 files or more", "10x coding-tools-mcp and `rg` alone"],
  rareInSmall: ["A rare identifier in 5,000 files", "4x both"],
  glob: ["`glob` in 50,000 files", "5x the best peer"],
  unhelped: ["A search that the index cannot help", "Within 1.15x of `rg` alone"],
  index: ["The index", "Under 5% of the text's size"],
  window: ["The first and last 100 lines of 10 MB", "4x coding-tools-mcp"],
  windowAlone: ["The first and last 100 lines of 10 MB", "Within 3x of server-filesystem"],
  largeEdit: ["A one-line edit in 10 MB", "2x the best peer"],
  firstCalls: ["The first `todowrite` and `webfetch`", "Within 1.5x of the first `read`"],
  each: ["Edit, search and shell, each", "No slower than either"],
  read: ["Read of 4 KiB", "Within 2.5x of coding-tools-mcp"],
  list: ["Spawn to `tools/list`", "5x faster than coding-tools-mcp"],
  first: ["Spawn to first result", "Within 2x of coding-tools-mcp"],
  spare: ["`begin` and first call, with a spare worker", "A tenth of a cold start"],
  shared: ["A call on the shared daemon, each kind", "Within 1.5x of stdio"],
  sharedPeer: ["A call on the shared daemon, each kind", "Faster than coding-tools-mcp's HTTP"],
  flood: ["A read beside a thread that floods output", "p50 within 2x of idle"],
  ready: ["Private memory of a worker at ready", "60 MiB"],
  worked: ["Private memory of a worker a second after a workload", "100 MiB"],
  alone: ["The daemon alone", "20 MiB"],
  busy: ["The daemon with 32 busy threads", "2.5 GiB in all"],
  idle: ["The daemon with 32 idle threads", "200 MiB in all"],
  chat: ["Notion's bytes to the plugin's stream", "Under 3.3 ms, a fifth of a frame at 60 Hz"],
  reply: ["Reply text", "The native output plus at most 200 bytes"],
  limits: ["Input just past a limit", "Refused or cut within a second"],
  released: ["Read, edit and shell, each", "No slower than the earlier release"],
  echo: ["`echo hi`", "Within 1 ms of the earlier release"],
  process: ["A thread with one process and no worker", "10 MiB beside the process's own"],
  builds: ["`npm ci`, a cargo build and a Python test suite", "Within 10% of their time outside"],
  files: ["Unpacking and removing 5,000 files", "Within 2.5x of their time outside"],
  tree: ["The first command in a tree of 200,000 files", "As in an empty one: within 1.25x"],
  download: ["A download through the proxy", "Within 10% of its time outside"],
  console: ["An event to the console's page", "Within 200 ms"],
  soak: ["100,000 calls", "Flat memory, descriptors, processes and disk"],
}

const outcomes = new Map()

export function judge(target, figure, isMet) {
  outcomes.set(target, [figure, isMet ? "met" : "**missed**"])
}

export function printTargets() {
  heading("Targets")
  table(
    ["Measure", "Target", "Measured", "Verdict"],
    Object.entries(TARGETS).map(([target, words]) => [
      ...words,
      ...(outcomes.get(target) ?? ["", "not measured"]),
    ]),
  )
}
