// Time and peak memory of each tool at a usual size, at ten times that, and just past its limit.
import assert from "node:assert/strict"
import { eventually, Place } from "../../support/place.js"
import { patch } from "../../support/servers.js"
import { PNG, website } from "../../support/web.js"
import { succeeded } from "../client.js"
import { pageOf, startProcess, symbolsOf, todosOf, WITH_PYRIGHT } from "../every-tool.js"
import { KIB, linesOf, MARKED_FILES, MIB, NEEDLE, TextFile, textOf, tree } from "../inputs.js"
import { expectIn, read } from "../jobs.js"
import { heading, number, paragraph, table } from "../markdown.js"
import { stdio } from "../ours.js"
import { withPeaks } from "../processes.js"
import { timed } from "../samples.js"
import { within } from "../scope.js"
import { judge } from "../targets.js"

const QUICKLY_MS = 1000
/** The default reply budget. */
const REPLY_BYTES = 64 * KIB

/**
 * `prepare` makes an input of a size, and returns it with the check of a normal reply: words that
 * it holds, or a function. `beyond` is the size just past the limit, and `answer` matches the
 * refusal or the notice of the cut.
 */
const CASES = [
  {
    tool: "read",
    sizes: {
      unit: "bytes in one line",
      usual: 100 * KIB,
      beyond: 32 * MIB + 64 * KIB,
      answer: /32 MiB limit/,
    },
    prepare: ({ place, size }) => [
      { filePath: place.write("line.txt", "a".repeat(size)) },
      "1: aaa",
    ],
  },
  {
    tool: "read",
    sizes: { unit: "bytes of text", usual: 4 * KIB, beyond: 52 * KIB, answer: /Use offset=/ },
    prepare({ place, size }) {
      const file = new TextFile(place, "file.js", size)
      return [{ filePath: file.path }, file.lines.at(-1)]
    },
  },
  {
    tool: "read",
    sizes: {
      unit: "bytes of image",
      usual: 400 * KIB,
      beyond: 5 * MIB + 1,
      answer: /attachment limit/,
    },
    prepare: ({ place, size }) => [
      { filePath: place.write("image.png", Buffer.concat([PNG], size)) },
      "Image read",
    ],
  },
  {
    tool: "write",
    sizes: {
      unit: "bytes",
      usual: 100 * KIB,
      beyond: 16 * MIB + 1,
      answer: /request is too large/,
    },
    prepare({ place, size }) {
      const content = textOf(linesOf(size))
      return [{ filePath: "new.js", content }, () => assert.ok(place.read("new.js") === content)]
    },
  },
  {
    tool: "edit",
    sizes: {
      unit: "bytes of file",
      usual: 100 * KIB,
      beyond: 32 * MIB + 1,
      answer: /32 MiB limit/,
    },
    prepare({ place, size }) {
      const file = new TextFile(place, "file.js", size)
      const [oldString, newString] = file.revise()
      return [{ filePath: file.path, oldString, newString }, () => file.checkOnDisk()]
    },
  },
  {
    tool: "apply_patch",
    sizes: { unit: "files", usual: 5, beyond: 501, answer: /may name 500 files/ },
    prepare({ place, size }) {
      const files = Array.from(
        { length: size },
        (_, index) => new TextFile(place, `file${index}.js`, 4 * KIB),
      )
      const sections = files.flatMap((file) => {
        const [before, after] = file.revise()
        return [`*** Update File: ${file.name}`, "@@", `-${before}`, `+${after}`]
      })
      return [patch(...sections), () => files.map((file) => file.checkOnDisk())]
    },
  },
  ...Object.entries({ glob: `**/${MARKED_FILES}`, grep: NEEDLE }).map(([tool, pattern]) => ({
    tool,
    sizes: { unit: "matches", usual: 9, beyond: 101, answer: /truncated/ },
    prepare({ place, size }) {
      const { marked } = tree(place, "tree", 10 * size, size)
      return [{ pattern }, (reply) => expectIn(reply, ...marked)]
    },
  })),
  {
    tool: "bash",
    sizes: { unit: "bytes of command", usual: KIB, beyond: 128 * KIB, answer: /128 KiB limit/ },
    prepare: ({ size }) => [{ command: `echo ${"a".repeat(size - 13)} | wc -c` }, `${size - 12}`],
  },
  {
    tool: "bash",
    sizes: { unit: "bytes of output", usual: MIB, beyond: 64 * MIB + 1, answer: /truncated/ },
    prepare: ({ size }) => [
      { command: `yes ${"a".repeat(63)} | head -c ${size}; echo the end` },
      "the end",
    ],
  },
  {
    tool: "webfetch",
    sizes: { unit: "bytes of HTML", usual: 50 * KIB, beyond: 5 * MIB + 1, answer: /5MB limit/ },
    async prepare({ scope, size }) {
      const [type, page] = pageOf(size)
      const { url } = await website(scope, { "/": [type, page.padEnd(size).slice(0, size)] })
      return [{ url }, "Title"]
    },
  },
  {
    tool: "todowrite",
    sizes: {
      unit: "items of 200 bytes",
      usual: 10,
      beyond: 84_000,
      answer: /request is too large/,
    },
    prepare: ({ size }) => [todosOf(size, "Step".padStart(150, "a")), `Step ${size}`],
  },
  {
    tool: "lsp",
    env: WITH_PYRIGHT,
    sizes: { unit: "symbols", usual: 10, beyond: 200, answer: /truncated|Cut to fit/ },
    async prepare({ place, tools, size }) {
      await tools.call("lsp", symbolsOf(place, 1))
      return [symbolsOf(place, size), `function_${size}`]
    },
  },
  {
    tool: "opencode_process_start",
    sizes: { unit: "processes", usual: 1, beyond: 17, answer: /already has 16 processes/ },
    async prepare({ tools, size }) {
      for (let running = 1; running < size; running++) await startProcess(tools)
      return [{ command: "cat" }, "Started"]
    },
  },
  {
    tool: "opencode_process_io",
    sizes: {
      unit: "unread bytes",
      usual: 4 * KIB,
      beyond: 48 * KIB + 1,
      answer: /older output were dropped/,
    },
    async prepare({ tools, size }) {
      const process = await startProcess(tools, `yes ${"a".repeat(63)} | head -c ${size}`)
      await eventually("the process to end", async () => {
        const { processes } = await tools.call("opencode_job_list", {})
        return processes.every(({ running }) => !running)
      })
      return [process, ({ output }) => assert.equal(output.length, size)]
    },
  },
]

export async function run() {
  const rows = []
  const slowest = { ms: 0 }
  for (const limit of CASES) {
    const { unit, usual, beyond } = limit.sizes
    const cells = []
    for (const size of [usual, 10 * usual, beyond]) {
      const { ms, reply, server, workers } = await within((scope) => measure(scope, limit, size))
      cells.push(`${number(ms)} ms; ${number(server)} + ${number(workers)} MiB`)
      if (size !== beyond) continue
      cells.push(reply.isError ? "refused" : "cut")
      if (ms > slowest.ms) Object.assign(slowest, { ms, what: `${limit.tool}, ${unit}` })
    }
    rows.push([
      `\`${limit.tool}\``,
      `${[usual, 10 * usual, beyond].map(number).join("; ")} ${unit}`,
      ...cells,
    ])
  }
  heading("Sizes and limits")
  paragraph(
    "One call on stdio, each in a new server that has made one small read. Memory is the peak resident size (`VmHWM`)",
    "during the call, of the server + of the worker's process tree. Shared pages count once for each process, and a child",
    "that lives under 25 ms may be missed.",
  )
  table(["Tool", "Sizes", "Usual", "Ten times", "Just past the limit", "Which is"], rows)
  judge("limits", `At worst ${number(slowest.ms)} ms (${slowest.what})`, slowest.ms <= QUICKLY_MS)
}

async function measure(scope, { tool, env, sizes, prepare }, size) {
  const place = new Place(scope)
  const { child, open } = await stdio.start(scope, place, place.root, env)
  const tools = open()
  await read(tools, new TextFile(place, "small.js", KIB))
  const [input, expected] = await prepare({ scope, place, tools, size })
  const outcome = await withPeaks(child.pid, () => timed(() => tools.attempt(tool, input)))
  const { reply } = outcome
  const what = `${tool} with ${size} ${sizes.unit}`
  assert.ok(Buffer.byteLength(reply.text) <= REPLY_BYTES, `${what} is past the reply budget`)
  if (size === sizes.beyond) {
    assert.ok(
      sizes.answer.test(reply.text),
      `${what} was neither refused nor cut: ${reply.text.slice(-300)}`,
    )
    await read(tools, new TextFile(place, "small.js", KIB))
  } else if (typeof expected === "string") expectIn(succeeded(reply), expected)
  else expected(succeeded(reply))
  return outcome
}
