/** The sentences of upstream's descriptions that are false here, and what is said instead. */

const USE_TASK =
  "- When you are doing an open-ended search that may require multiple rounds of globbing and " +
  "grepping, use the Task tool instead\n"
const IGNORED = "- Ignored files, as in .gitignore, are skipped unless you name their folder\n"

const CORRECTIONS: Record<string, [wrong: string | RegExp, right: string][] | undefined> = {
  bash: [
    [
      /in a persistent shell session with .*\./,
      "in a new shell, with an optional timeout. " +
        "Variables and `cd` do not carry over to the next call.",
    ],
  ],
  write: [
    [
      /you MUST use the Read tool first .* did not read the file first\./,
      "read it first: all of it is replaced. The write fails if it has changed since you read it.",
    ],
  ],
  edit: [
    [/You must use your `Read` tool .* without reading the file\. /, "Read a file before editing."],
    [/ with an error "oldString not found in content"/, ""],
    [/ with an error "Found multiple matches [^"]*"/, "."],
  ],
  glob: [[USE_TASK, IGNORED]],
  grep: [[USE_TASK, IGNORED]],
  webfetch: [
    ["  - HTTP URLs will be automatically upgraded to HTTPS\n", ""],
    ["Results may be summarized", "Results are truncated"],
  ],
}

/** Throws if upstream's words have changed, so that setup fails until someone has read them. */
export function corrected(tool: string, description: string): string {
  let text = description
  for (const [wrong, right] of CORRECTIONS[tool] ?? []) {
    const next = text.replace(wrong, () => right)
    if (next === text) throw new Error(`The description of ${tool} no longer says: ${wrong}`)
    text = next
  }
  return text
}
