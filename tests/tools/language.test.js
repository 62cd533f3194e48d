// Language servers and formatters: real ones, and ones that fail.
import assert from "node:assert/strict"
import path from "node:path"
import { describe, test } from "node:test"
import { ALLOW_ALL, eventually, gone, programs, UNTIL_GO } from "../support/place.js"
import { serve } from "../support/servers.js"

const INSTALLED = { ...ALLOW_ALL, OPENCODE_MCP_ALLOW_READ: path.dirname(programs) }
const forText = (...command) => JSON.stringify({ custom: { command, extensions: [".txt"] } })

describe("language tools", { concurrency: 3 }, () => {
  test("pyright answers the lsp tool, and reports errors after an edit", async (t) => {
    const pyright = {
      command: [path.join(programs, "pyright-langserver"), "--stdio"],
      extensions: [".py"],
    }
    const files = { "a.py": "def double(x: int) -> int:\n    return x * 2\n\ndouble(1)\n" }
    const server = await serve(t, {
      files,
      env: { ...INSTALLED, OPENCODE_MCP_LSP: JSON.stringify({ pyright }) },
    })
    assert.ok((await server.client.listTools()).tools.some(({ name }) => name === "lsp"))
    const definition = await server.ok("lsp", {
      operation: "goToDefinition",
      filePath: "a.py",
      line: 4,
      character: 2,
    })
    assert.equal(definition.result.metadata.result[0].range.start.line, 0)
    const edit = await server.ok("edit", {
      filePath: "a.py",
      oldString: "double(1)",
      newString: 'double("a")',
    })
    assert.match(edit.text, /LSP errors detected in this file.*cannot be assigned/s)
  })

  test("an installed Prettier formats a change, which can still be written over and undone", async (t) => {
    const files = { "package.json": '{"devDependencies":{"prettier":"*"}}', "a.js": "old\n" }
    const server = await serve(t, {
      files,
      env: {
        ...INSTALLED,
        PATH: `${programs}:${process.env.PATH}`,
        OPENCODE_MCP_FORMATTER: "true",
      },
    })
    await server.ok("read", { filePath: "a.js" })
    await server.ok("write", { filePath: "a.js", content: "let   a=1" })
    await server.ok("write", { filePath: "a.js", content: "let   b=2" })
    assert.equal(server.place.read("a.js"), "let b = 2;\n")
    assert.equal((await server.place.run(["undo"])).code, 0)
    assert.equal(server.place.read("a.js"), "let a = 1;\n")
  })

  test("a BOM that a formatter strips is put back", async (t) => {
    const stripping = forText("sh", "-c", 'echo formatted > "$0"', "$FILE")
    const server = await serve(t, {
      files: { "a.txt": "\uFEFFa\n" },
      env: { ...ALLOW_ALL, OPENCODE_MCP_FORMATTER: stripping },
    })
    await server.ok("edit", { filePath: "a.txt", oldString: "a", newString: "b" })
    assert.equal(server.place.read("a.txt"), "\uFEFFformatted\n")
    assert.equal((await server.place.run(["undo"])).code, 0)
    assert.equal(server.place.read("a.txt"), "\uFEFFa\n")
  })

  test("a slow formatter does not overwrite a parallel change", async (t) => {
    const script = `text=$(cat "$0"); touch holding; ${UNTIL_GO}; echo "$text" > "$0"`
    const slow = forText("sh", "-c", script, "$FILE")
    const server = await serve(t, {
      files: { "a.txt": "a\nb\nc\n" },
      env: { ...ALLOW_ALL, OPENCODE_MCP_FORMATTER: slow },
    })
    const edit = (old) =>
      server.ok("edit", { filePath: "a.txt", oldString: old, newString: old.toUpperCase() })
    const first = edit("a")
    await eventually("the formatter to hold the text", () => server.place.exists("holding"))
    const parallel = [edit("b"), edit("c")]
    // Sent after those two, so it ends once they have gone as far as they can.
    await server.ok("write", { filePath: "go", content: "" })
    await Promise.all([first, ...parallel])
    assert.equal(server.place.read("a.txt"), "A\nB\nC\n")
  })

  test("a missing language server fails its job with the cause, and the worker lives", async (t) => {
    const server = await serve(t, {
      files: { "a.txt": "a" },
      env: { ...ALLOW_ALL, OPENCODE_MCP_LSP: forText("/missing/server") },
    })
    await server.fails(
      "lsp",
      { operation: "hover", filePath: "a.txt", line: 1, character: 1 },
      /not found: \/missing\/server/,
    )
    const { text } = await server.ok("write", { filePath: "a.txt", content: "b" })
    assert.deepEqual(
      [text.includes("/missing/server"), text.includes("fresh worker")],
      [true, false],
    )
  })

  const HANG = forText("sh", "-c", "echo $$ > pid; trap '' TERM; exec sleep 600")
  for (const [setting, words] of [
    ["OPENCODE_MCP_LSP", /language server did not answer/],
    ["OPENCODE_MCP_FORMATTER", /formatter did not finish/],
  ]) {
    test(`a hang under ${setting} is bounded`, async (t) => {
      const server = await serve(t, { env: { ...ALLOW_ALL, [setting]: HANG } })
      assert.match((await server.ok("write", { filePath: "a.txt", content: "saved" })).text, words)
      assert.equal(server.place.read("a.txt"), "saved")
      if (setting === "OPENCODE_MCP_FORMATTER") await gone(await server.place.pid("pid"))
    })

    test(`a hang under ${setting} can be cancelled, and the change is reported as made`, async (t) => {
      const server = await serve(t, {
        env: { ...ALLOW_ALL, [setting]: HANG, OPENCODE_MCP_WAIT_MAX_SECONDS: "0" },
      })
      const { job_id } = await server.call("write", { filePath: "a.txt", content: "saved" })
      await server.place.pid("pid")
      const worker = await server.workerPid()
      assert.equal((await server.call("opencode_job_cancel", { job_id })).status, "completed")
      assert.equal(await server.workerPid(), worker)
    })
  }
})
