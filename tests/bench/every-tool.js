// An ordinary, checked call of each of our tools.
import assert from "node:assert/strict"
import path from "node:path"
import { programs } from "../support/place.js"
import { patch } from "../support/servers.js"
import { website } from "../support/web.js"
import { commitAll, KIB, linesOf, TextFile, tree } from "./inputs.js"
import * as jobs from "./jobs.js"
import { timed } from "./samples.js"

const pyright = {
  command: [path.join(programs, "pyright-langserver"), "--stdio"],
  extensions: [".py"],
}
export const WITH_PYRIGHT = {
  OPENCODE_MCP_LSP: JSON.stringify({ pyright }),
  OPENCODE_MCP_ALLOW_READ: path.dirname(programs),
}

export function pageOf(bytes) {
  const paragraphs = linesOf(bytes * 0.9).map((line) => `<p>${line}</p>\n`)
  return ["text/html", `<h1>Title</h1>${paragraphs.join("")}`]
}

export function todosOf(count, content = "Step") {
  const todo = (_, index) => ({
    content: `${content} ${index + 1}`,
    status: "pending",
    priority: "high",
  })
  return { todos: Array.from({ length: count }, todo) }
}

/** Writes a Python file, and returns the input that lists its functions. */
export function symbolsOf(place, count) {
  const source = Array.from(
    { length: count },
    (_, index) => `def function_${index + 1}():\n    pass\n`,
  ).join("\n")
  return {
    operation: "documentSymbol",
    filePath: place.write(`module${count}.py`, source),
    line: 1,
    character: 1,
  }
}

export async function startProcess(tools, command = "cat") {
  return { process_id: (await tools.call("opencode_process_start", { command })).result.process_id }
}

/** Fills `place` with a small repository. Returns `{name, run(tools), env?}` for each tool. */
export async function everyTool(scope, place) {
  const file = new TextFile(place, "file.js", 4 * KIB)
  const folder = tree(place, "tree", 500)
  const symbols = symbolsOf(place, 10)
  const { url } = await website(scope, { "/": pageOf(16 * KIB) })
  commitAll(place)

  const says = (tools, name, input, words) =>
    timed(
      () => tools.call(name, input),
      (reply) => jobs.expectIn(reply, words),
    )
  const stop = (tools, process) => says(tools, "opencode_process_stop", process, "[Ended")

  function applyPatch(tools) {
    const [before, after] = file.revise()
    const input = patch(`*** Update File: ${file.name}`, "@@", `-${before}`, `+${after}`)
    return timed(
      () => tools.call("apply_patch", input),
      () => file.checkOnDisk(),
    )
  }

  function start(tools) {
    return timed(
      () => tools.call("opencode_process_start", { command: "cat" }),
      ({ result: { process_id } }) => stop(tools, { process_id }),
    )
  }

  async function exchange(tools) {
    const process = await startProcess(tools)
    const sample = await says(
      tools,
      "opencode_process_io",
      { ...process, input: "hello\n", wait_seconds: 5 },
      "hello",
    )
    assert.equal(sample.reply.running, true)
    await stop(tools, process)
    return sample
  }

  return [
    { name: "read, 4 KiB", run: (tools) => jobs.read(tools, file) },
    { name: "write, 4 KiB", run: (tools) => jobs.write(tools, file) },
    { name: "edit, one line", run: (tools) => jobs.edit(tools, file) },
    { name: "apply_patch, one line", run: applyPatch },
    { name: "glob, 500 files", run: (tools) => jobs.glob(tools, folder) },
    { name: "grep, 500 files", run: (tools) => jobs.search(tools, folder) },
    { name: "bash, `echo hi`", run: (tools) => jobs.shell(tools) },
    {
      name: "webfetch, 16 KiB of HTML",
      run: (tools) => says(tools, "webfetch", { url }, "# Title"),
    },
    { name: "todowrite, 5 items", run: (tools) => says(tools, "todowrite", todosOf(5), "Step 5") },
    {
      name: "lsp, symbols from pyright",
      run: (tools) => says(tools, "lsp", symbols, "function_10"),
      env: WITH_PYRIGHT,
    },
    { name: "process start, `cat`", run: start },
    { name: "process io, one line", run: exchange },
    { name: "process stop", run: async (tools) => stop(tools, await startProcess(tools)) },
  ]
}
