// A call's input is taken as it was meant, or refused. No part of it is dropped.
import assert from "node:assert/strict"
import test from "node:test"
import { ALLOW_ALL } from "../support/place.js"
import { Caller, Daemon, serve } from "../support/servers.js"

const files = { "a.txt": "one\ntwo\nthree\n", "sub/keep": "" }
const TODO = { content: "42", status: "pending", priority: "low" }

const MODES = {
  standalone: (t) => serve(t, { files, env: ALLOW_ALL }),
  async shared(t) {
    const daemon = await Daemon.start(t, { files })
    return Object.assign(await daemon.begin(await daemon.claim()), { place: daemon.place })
  },
}

for (const [mode, start] of Object.entries(MODES)) {
  test(`input on a ${mode} server`, async (t) => {
    const server = await start(t)
    const { place } = server

    await t.test("an argument that would be dropped is refused, with the nearest", async () => {
      const edit = { filePath: "a.txt", oldString: "e", newString: "x" }
      for (const [tool, input, words] of [
        ["bash", { command: "rm -r *", cwd: "sub" }, /cwd\. Did you mean workdir\?/],
        ["write", { filePath: "a.txt", content: "", append: true }, /append\..* content, filePath/],
        ["write", { path: "a.txt", content: "" }, /path\. Did you mean filePath\?/],
        ["edit", { ...edit, replace_all: true }, /replace_all\. Did you mean replaceAll\?/],
        ["edit", { ...edit, dryRun: true }, /no argument .*dryRun/],
        ["bash", { command: "rm a.txt", timeout_ms: 5 }, /Did you mean timeout\?/],
        ["bash", { command: "rm a.txt", env: { A: "1" } }, /no argument .*env/],
        ["bash", { command: "rm a.txt", description: { cwd: "sub" } }, /no argument/],
        ["read", { filePath: "a.txt", start_line: 2 }, /Did you mean offset\?/],
        ["grep", { pattern: "a", glob: "*.js" }, /Did you mean include\?/],
        ["grep", { pattern: "a", "-i": true }, /no argument .*-i/],
        ["todowrite", { todos: [{ ...TODO, state: "x" }] }, /todos\[0\]\.state.*mean status/],
        ["opencode_process_start", { command: "rm a.txt", cwd: "sub" }, /mean workdir/],
        ["opencode_process_io", { process_id: "p", stdin: "x" }, /mean input/],
        ["opencode_job_result", { jobId: "j" }, /mean job_id/],
        ["opencode_job_list", { status: "running" }, /no argument status/],
      ]) {
        await server.fails(tool, input, words)
      }
      assert.deepEqual((await server.call("opencode_job_list")).jobs, [])
      assert.equal(place.read("a.txt"), files["a.txt"])
    })

    await t.test("a label passes, and so does a null", async () => {
      const job = await server.ok("bash", { command: "echo a", description: "Greet", cwd: null })
      assert.equal(job.text, "a\n")
      const { result } = await server.ok("todowrite", { todos: [{ ...TODO, id: 1 }] })
      assert.deepEqual(result.metadata.todos, [TODO])
    })

    await t.test("a value that is sent as a string is taken as meant", async () => {
      for (const [offset, limit] of [
        ["2", "1"],
        [" 2 ", "1.0"],
        ['"2"', "1e0"],
      ]) {
        const { text } = await server.ok("read", { filePath: "a.txt", offset, limit })
        assert.match(text, /<content>\n2: two\n\n/)
      }
      await server.ok("read", { filePath: "a.txt", offset: "null", limit: "" })
      for (const todos of [JSON.stringify([TODO]), [JSON.stringify(TODO)]]) {
        assert.deepEqual((await server.ok("todowrite", { todos })).result.metadata.todos, [TODO])
      }
      await server.ok("write", { filePath: "12", content: '{"a": [1, 1]}' })
      const edit = { filePath: "12", oldString: "1", newString: "null" }
      await server.fails("edit", { ...edit, replaceAll: "false" }, /multiple matches/)
      const { job_id } = await server.ok("edit", { ...edit, replaceAll: "True" })
      assert.equal(place.read("12"), '{"a": [null, null]}')
      await server.ok("opencode_job_result", { job_id, wait_seconds: "0.5" })
      await server.ok("opencode_job_result", { arguments: { job_id } })
      await server.ok("opencode_process_start", { command: "true", tty: "false" })
    })

    await t.test("a value with no one meaning is refused", async () => {
      for (const [tool, input, words] of [
        ["bash", { command: "true", timeout: "5s" }, /timeout: it must be an integer, not "5s"/],
        ["bash", { command: "true", timeout: 0 }, /more than 0/],
        ["bash", { command: ["ls", "-l"] }, /must be a string/],
        ["read", { filePath: "a.txt", offset: "1.5" }, /a whole number/],
        ["read", { filePath: "a.txt", offset: -1 }, /from 0 to/],
        ["write", { filePath: "a.txt" }, /content is required/],
        ["write", { filePath: "a.txt", content: null }, /content is required/],
        ["todowrite", { todos: "[{" }, /must be an array/],
        ["todowrite", { todos: JSON.stringify(Array(100000).fill({})) }, /must be an array/],
        ["opencode_job_result", { job_id: "j", wait_seconds: "1e9" }, /from 0 to 50/],
      ]) {
        await server.fails(tool, input, words)
      }
    })
  })
}

test("the daemon's envelope is input like any other", async (t) => {
  const { client, scope } = await MODES.shared(t)
  const bare = new Caller(client)
  const input = { filePath: "a.txt", limit: "1" }
  for (const own of [JSON.stringify(input), { ...scope, ...input }]) {
    const { text } = await bare.ok("read", { ...scope, arguments: own, description: "Look" })
    assert.match(text, /1: one\n\n/)
  }
  await bare.fails("read", { ...scope, arguments: input, offset: 2 }, /offset.*under `arguments`/)
  await bare.fails("read", { ...scope, arguments: { ...input, turn_id: "x" } }, /turn_id/)
})

// Setup fails if upstream no longer has a sentence that is corrected here.
test("what the descriptions say is true", async (t) => {
  const server = await serve(t, { files, env: ALLOW_ALL })
  const { tools } = await server.client.listTools()
  const said = Object.fromEntries(tools.map(({ name, description }) => [name, description]))
  assert.doesNotMatch(
    Object.values(said).join(),
    /persistent|did not read|without reading|Task tool|upgraded to HTTPS|summarized/,
  )

  assert.match(said.bash, /Variables and `cd` do not carry over/)
  await server.sh("cd sub; export KEPT=1")
  assert.equal(await server.sh('echo "$PWD$KEPT"'), `${server.place.root}\n`)

  assert.match(said.write, /fails if it has changed since you read it/)
  await server.ok("write", { filePath: "a.txt", content: "unread" })
  await server.ok("read", { filePath: "a.txt" })
  server.place.write("a.txt", "the user's")
  await server.fails("write", { filePath: "a.txt", content: "" }, /changed/)
})
