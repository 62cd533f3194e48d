// A command's output arrives, and its input can end.
import assert from "node:assert/strict"
import fs from "node:fs"
import test from "node:test"
import { ALLOW_ALL, eventually } from "../support/place.js"
import { serve } from "../support/servers.js"

// The system's Python: a version manager's shim would look for its files in the throw-away home.
const PYTHON = "/usr/bin/python3"

for (const budget of ["65536", "4096"]) {
  test(`a long line shows its end in a reply of ${budget} bytes`, async (t) => {
    const server = await serve(t, { env: { ...ALLOW_ALL, OPENCODE_MCP_REPLY_BYTES: budget } })
    for (const [piece, count, end] of [
      ["x", 60000, "END\n"],
      ["x", 60000, "END"],
      ["x", 60000, "END\n\nshort\n"],
      ["x", 60000, "END\r\n"],
      ["x", 51200, "END\n"],
      ["x", 1e6, "END\n"],
      ["😀", 20000, "END\n"],
      ['"', 60000, "END\n"],
      ["\r9%", 30000, "END\n"],
      [Buffer.of(0xff), 20000, "END\n"],
    ]) {
      const line = Buffer.alloc(Buffer.byteLength(piece) * count, piece)
      const content = Buffer.concat([line, Buffer.from(end)])
      server.place.write("f", content)
      const { text, result } = await server.ok("bash", { command: "cat f" })
      assert.ok(text.endsWith(String(piece).repeat(50) + end), text.slice(-200))
      assert.ok(fs.readFileSync(result.metadata.outputPath).equals(content))
    }
  })
}

test("processes", async (t) => {
  const server = await serve(t, { env: ALLOW_ALL })
  const start = async (command, tty) =>
    (await server.ok("opencode_process_start", { command, tty })).result.process_id
  const io = (process_id, input) => server.call("opencode_process_io", { process_id, ...input })
  async function readUntil(process_id, isDone, first) {
    let output = ""
    let input = first
    return eventually("the process's output", async () => {
      const reply = await io(process_id, input)
      assert.equal(reply.isError, false, reply.text)
      input = undefined
      output += reply.output
      return isDone({ ...reply, output }) && output
    })
  }
  const ended = ({ running }) => !running

  await t.test("Python's output arrives without a terminal", async () => {
    const script = `${PYTHON} -c 'import time; print("ready"); time.sleep(600)'`
    await readUntil(await start(script), ({ output }) => output.includes("ready"))
    const { text } = await server.ok("bash", { command: `(sleep 0.1; ${script}) &` })
    const [child] = /proc_\w+/.exec(text)
    await readUntil(child, ({ output }) => (text + output).includes("ready\n"))
  })

  await t.test("one that has been silent comes with a hint", async () => {
    assert.match((await io(await start("sort"), { wait_seconds: 0.01 })).text, /tty.*close_input/)
  })

  await t.test("input can be closed", async () => {
    for (const tty of [false, true]) {
      for (const input of ["b\na\n", "b\na", undefined]) {
        const id = await start("sort | tr ab AB; echo done", tty)
        const output = await readUntil(id, ended, { input, close_input: true })
        assert.ok(output.endsWith(input ? "A\nB\ndone\n" : "done\n"), output)
      }
    }
    const input = "a\n".repeat(50000)
    assert.equal(
      await readUntil(await start("wc -l"), ended, { input, close_input: true }),
      "50000\n",
    )
  })

  await t.test("closed input takes no more, and the next command has its own", async () => {
    const process_id = await start("cat; echo closed; sleep 600")
    await readUntil(process_id, ({ output }) => output === "closed\n", { close_input: true })
    await server.fails("opencode_process_io", { process_id, input: "a\n" }, /has been closed/)
    assert.equal((await io(process_id, { close_input: true, wait_seconds: 0 })).running, true)
    await server.call("opencode_process_stop", { process_id })
    await readUntil(await start("cat"), ({ output }) => output === "a\n", { input: "a\n" })
  })
})
