/**
 * The sentences of upstream's descriptions that are false here, cost a call for nothing or are said
 * twice, and what is said instead.
 */

type Correction = [wrong: string | RegExp, right: string]

const USE_TASK =
  "- When you are doing an open-ended search that may require multiple rounds of globbing and " +
  "grepping, use the Task tool instead\n"
const IGNORED = "- Ignored files, as in .gitignore, are skipped unless you name their folder\n"

const BASH: Correction[] = [
  [
    /in a persistent shell session with .*\./,
    "in a new shell, with an optional timeout. " +
      "Variables and `cd` do not carry over to the next call.",
  ],
  [" This directory has already been created, already exists, and is", " It exists, and is"],
  ["git, npm, docker, etc.", "git, npm, etc."],
  [/Before executing the command, please follow .*\n {3}- (?=Always quote)/s, "Usage notes:\n  - "],
  [/ {3}- Examples of proper quoting:.*The command argument is required\.\n/s, ""],
  ["You can specify an optional timeout in milliseconds. If", "If a timeout is"],
  [/ Do NOT use `head`, `tail`, or other .*\n\n/, "\n"],
  [/ {2}- Avoid using Bash with the `find`.*\(NOT echo\/printf\)\n/s, ""],
  [/ *- If the commands are independent .*\n/, ""],
  [/ && git push`\)\. For instance, .*/, "`)."],
  [/ {2}- AVOID using `cd <directory> && <command>`\. Use the .*<\/bad-example>\n/s, ""],
  [/Before committing, inspect .*; stage only/, "Stage only"],
  [/- Before creating a PR, inspect .*\n/, ""],
  ["Use `gh` for GitHub tasks", "Use opencode_unsandboxed to push, and with `gh` for GitHub tasks"],
]

const CORRECTIONS: Record<string, Correction[] | undefined> = {
  bash: BASH,
  read: [
    ["should be an absolute path", "is absolute, or relative to the project"],
    ["Call this tool in parallel", "Use opencode_batch_read"],
  ],
  write: [
    [
      /you MUST use the Read tool first .* did not read the file first\./,
      "read it first: all of it is replaced. The write fails if it has changed since you read it.",
    ],
  ],
  edit: [
    [/- You must use your `Read` tool .* without reading the file\. \n/, ""],
    [/- ALWAYS prefer editing existing files .*\n/, ""],
    [/ with an error "oldString not found in content"/, ""],
    [/ with an error "Found multiple matches [^"]*"/, "."],
  ],
  apply_patch: [[/\nIt is important to remember:.*/s, ""]],
  glob: [
    [USE_TASK, IGNORED],
    [/- You have the capability to call multiple tools .*\n/, ""],
  ],
  grep: [
    [USE_TASK, IGNORED],
    [/- If you need to identify\/count .*\n/, ""],
  ],
  webfetch: [
    [/- Takes a URL and optional format as input\n/, ""],
    [/ {2}- Format options: .*\n/, ""],
    [/- Returns the content in the specified format\n/, ""],
    ["  - HTTP URLs will be automatically upgraded to HTTPS\n", ""],
    ["Results may be summarized", "Results are truncated"],
  ],
  todowrite: [
    [/- You start a task - .*\n- You finish a task - .*\n/, ""],
    [/Update status in real time; .*/, "Update it in an opencode_batch with your next action"],
    [/\n## Examples\n.*/s, ""],
  ],
  lsp: [[/All operations require:.*(?=For workspaceSymbol, filePath)/s, ""]],
}

/** Of the arguments' own descriptions, by `tool.argument`. */
const ARGUMENTS: Record<string, Correction[] | undefined> = {
  "read.filePath": [["absolute ", ""]],
  "edit.filePath": [["absolute ", ""]],
  "write.filePath": [[/absolute path .*/, "path to the file to write"]],
  "glob.path": [[/ IMPORTANT: .*/, ""]],
}

interface Property {
  description?: string
  minimum?: number
  maximum?: number
}

interface Spec {
  name: string
  description: string
  inputSchema: { properties?: Record<string, Property> }
}

/** Throws if upstream's words have changed, so that setup fails until someone has read them. */
export function corrected({ name, description, inputSchema }: Spec): Spec {
  const schema = structuredClone(inputSchema)
  for (const [argument, property] of Object.entries(schema.properties ?? {})) {
    const subject = `${name}.${argument}`
    property.description &&= correct(subject, property.description, ARGUMENTS[subject])
    // These bounds tell a model nothing, and upstream's tool still checks them.
    if (property.minimum === Number.MIN_SAFE_INTEGER) delete property.minimum
    if (property.maximum === Number.MAX_SAFE_INTEGER) delete property.maximum
  }
  return { name, description: correct(name, description, CORRECTIONS[name]), inputSchema: schema }
}

function correct(subject: string, description: string, corrections: Correction[] = []): string {
  let text = description
  for (const [wrong, right] of corrections) {
    const next = text.replace(wrong, () => right)
    if (next === text) throw new Error(`The description of ${subject} no longer says: ${wrong}`)
    text = next
  }
  return text.trimEnd()
}
