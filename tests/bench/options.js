// The command line of `scripts/bench`.
const USUAL = [
  "peers",
  "search",
  "tasks",
  "tools",
  "large",
  "limits",
  "daemon",
  "cli",
  "chat",
  "released",
  "gate",
  "download",
  "console",
  "features",
]
const ALL = [...USUAL, "soak"]

const words = process.argv.slice(2)
const named = words.filter((word) => word !== "--quick")
const unknown = named.find((word) => !ALL.includes(word))
if (unknown) {
  console.error(
    `There is no section "${unknown}".\nUsage: scripts/bench [${ALL.join("|")}]... [--quick]`,
  )
  process.exit(2)
}

export const quick = words.includes("--quick")
export const sections = named.length ? [...new Set(named)] : USUAL
/** The binary of an earlier release. */
export const baseline = process.env.NOTIONCODE_BENCH_BASELINE || undefined
export const needsPeers = ["peers", "search", "tasks", "large"].some((name) =>
  sections.includes(name),
)

export function scaled(full, whenQuick) {
  return quick ? whenQuick : full
}
