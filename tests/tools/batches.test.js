// opencode_batch and opencode_batch_read.
import assert from "node:assert/strict"
import { describe, test } from "node:test"
import { ElicitRequestSchema } from "@modelcontextprotocol/sdk/types.js"
import { startDaemon } from "../daemon/support.js"
import { eventually, gone, UNTIL_GO } from "../support/place.js"
import { serve } from "../support/servers.js"

const BATCH = "opencode_batch"
const READS = "opencode_batch_read"
const OPEN = "opencode_project_open"
const AUTO = { OPENCODE_MCP_POLICY: "auto" }
const TEXT = { OPENCODE_MCP_REPLIES: "text" }
const PNG = Buffer.from(
  "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mNk+M9QDwADhgGAWjR9awAAAABJRU5ErkJggg==",
  "base64",
)

const call = (tool, input) => ({ tool, arguments: input })
const bash = (command, more) => call("bash", { command, ...more })
const read = (filePath) => call("read", { filePath })
const write = (filePath, content = "") => call("write", { filePath, content })
const statuses = ({ results }) => results.map(({ status }) => status)

describe("batches", { concurrency: 2 }, () => {
  test("calls run in order as ordinary jobs, up to a failure or a non-zero exit", async (t) => {
    const server = await serve(t, { files: { a: "old\n" }, env: AUTO })
    const { place } = server
    const edit = call("edit", { filePath: "a", oldString: "old", newString: "new" })
    const done = await server.ok(BATCH, { calls: [edit, bash("cat a"), write("b")] })
    assert.match(done.text, /^\[1 edit]\nEdit applied.*\n\[2 bash]\nnew\n\[3 write]\n[^\n]*$/s)
    assert.deepEqual([done.results[1].result.output, done.not_run], ["new\n", 0])
    const log = (await place.run(["log", "--json"])).stdout
    for (const { job_id } of done.results) assert.ok(log.includes(job_id))
    assert.ok(!log.includes(done.job_id))
    assert.equal((await place.run(["undo", done.results[0].job_id])).code, 0)
    assert.deepEqual([place.read("a"), place.exists("b")], ["old\n", true])

    for (const [first, status] of [
      [bash("exit 3"), "completed"],
      [bash("kill -9 $$"), "completed"],
      [bash("sleep 600", { timeout: 50 }), "completed"],
      [read("missing"), "failed"],
    ]) {
      const stopped = await server.call(BATCH, { calls: [first, write("c"), write("d")] })
      assert.deepEqual([stopped.status, stopped.not_run], [status, 2], stopped.text)
      assert.match(stopped.text, /\nCalls 2 to 3 did not run.$/)
    }
    assert.ok(!place.exists("c"))

    const started = await server.ok(BATCH, {
      calls: [call("opencode_process_start", { command: "cat" })],
    })
    const { process_id } = started.results[0].result
    const typed = call("opencode_process_io", { process_id, input: "echoed\n", wait_seconds: 20 })
    const calls = [typed, call("opencode_process_stop", { process_id }), bash("echo after")]
    assert.match((await server.ok(BATCH, { calls })).text, /echoed.*after/s)
  })

  test("a wait that is not met stops the batch", async (t) => {
    const server = await serve(t, { env: AUTO })
    const start = (command, more) => call("opencode_process_start", { command, ...more })
    const { process_id } = (await server.ok(BATCH, { calls: [start("cat")] })).results[0].result
    const io = (more) => call("opencode_process_io", { process_id, wait_seconds: 0, ...more })
    for (const [first, words] of [
      [io({ until: "all passed" }), /The wait timed out. No output has matched/],
      [io({ until_exit: true }), /The wait timed out. The process has not ended/],
      [start("cat", { until: "ready", wait_seconds: 0 }), /The wait timed out/],
      [start("echo 1 failed", { until: "all passed" }), /\nNo output has matched/],
    ]) {
      const { text } = await server.call(BATCH, { calls: [first, write("b")] })
      assert.match(text, words)
      assert.match(text, /Call 2 did not run.$/)
    }
    assert.ok(!server.place.exists("b"))
    const met = io({ input: "ok\n", until: "ok", wait_seconds: 20 })
    assert.equal((await server.ok(BATCH, { calls: [io(), met, write("b")] })).not_run, 0)
  })

  test("a no to what a command does stops the batch, whatever its exit", async (t) => {
    const server = await serve(t, { env: AUTO })
    const calls = [bash("echo x > .envrc; echo after"), write("b")]
    const stopped = await server.reply(await server.asks(BATCH, { calls }, "edit"), "reject")
    assert.deepEqual([stopped.results[0].result.metadata.exit, stopped.not_run], [0, 1])

    const command = "echo x > .envrc; echo after"
    const { process_id } = (await server.ok("opencode_process_start", { command })).result
    const { jobs } = await eventually("its request", async () => {
      const list = await server.call("opencode_job_list", {})
      return list.jobs.some((job) => job.permission) && list
    })
    assert.equal(jobs.find(({ tool }) => tool === "bash").exit, 0)
    await server.reply(
      jobs.find((job) => job.permission),
      "reject",
    )
    const ending = call("opencode_process_io", { process_id, until_exit: true })
    assert.equal((await server.call(BATCH, { calls: [ending, write("b")] })).not_run, 1)
    assert.ok(!server.place.exists("b"))
  })

  test("the brief can be a call, and then no instructions are added", async (t) => {
    const files = { "AGENTS.md": "Indent with tabs.\n", a: "alpha\n" }
    for (const tool of [BATCH, READS]) {
      const server = await serve(t, { files, env: { ...AUTO, ...TEXT } })
      const { text } = await server.call(tool, { calls: [{ tool: OPEN }, read("a")] })
      assert.match(text, /^\[1 opencode_project_open]\n.*Indent with tabs.*\[2 read]\n1: alpha/s)
      assert.equal(text.split("Indent with tabs").length, 2)
    }
  })

  test("a flaw in any call runs none, and untidy calls are taken as meant", async (t) => {
    const server = await serve(t, { files: { a: "alpha\n" }, env: AUTO })
    for (const [tool, second, words] of [
      [BATCH, bash("true", { cwd: "." }), /Call 2: .*Did you mean workdir/],
      [BATCH, call("nothing", {}), /Call 2: there is no tool/],
      [BATCH, { tool: "read" }, /filePath is required/],
      [BATCH, call("opencode_job_list", {}), /cannot be in a batch/],
      [BATCH, call(`mcp__code__${READS}`, { calls: [read("a")] }), /cannot be in a batch/],
      [BATCH, "read", /calls\[1]/],
      [READS, read("a"), /Call 1: write is not read-only/],
    ])
      await server.fails(tool, { calls: [write("b"), second] }, words)
    for (const length of [0, 33])
      await server.fails(BATCH, { calls: Array(length).fill(write("b")) }, /1 to 32 calls/)
    await server.fails(BATCH, { calls: [write("b")], request_id: "x".repeat(201) }, /at most/)
    assert.ok(!server.place.exists("b"))
    const untidy = [call("mcp__notioncode__read", '{"filePath":"a","limit":"1"}')]
    assert.match((await server.ok(READS, { calls: JSON.stringify(untidy) })).text, /1: alpha/)
  })

  test("a repeated request_id runs nothing, even at once or long after", async (t) => {
    const server = await serve(t, { env: { ...AUTO, OPENCODE_MCP_MAX_JOBS: "8" } })
    const input = { calls: [bash("echo x >> runs; echo $RANDOM")], request_id: "one" }
    const [first, second] = await Promise.all([server.ok(BATCH, input), server.ok(BATCH, input)])
    assert.deepEqual(second.results, first.results)
    assert.notEqual(second.repeated, first.repeated)
    await server.ok(READS, { calls: Array(12).fill(read("runs")) })
    const again = await server.ok(BATCH, input)
    assert.deepEqual(again.results, first.results)
    assert.match(again.text, /^Nothing ran again.*\n\[1 bash]\n\d+\n/)
    await server.ok("opencode_job_result", { job_id: first.results[0].job_id })
    await server.fails(BATCH, { ...input, calls: [write("b")] }, /used for other calls/)
    for (let count = 0; count < 16; count++) await server.ok(READS, { calls: [read("runs")] })
    await server.fails(BATCH, input, /has run already/)
    assert.deepEqual([server.place.read("runs"), server.place.exists("b")], ["x\n", false])
  })

  test("a held batch gives what is done, and an answer takes it on", async (t) => {
    const server = await serve(t, { files: { a: "alpha\n" } })
    const calls = [read("a"), write("b"), bash("echo ran"), write("c")]
    const first = await server.asks(BATCH, { calls }, "edit")
    assert.deepEqual(statuses(first), ["completed", "awaiting_permission"])
    assert.match(first.text, /alpha.*Calls 3 to 4 will follow.\nNeeds edit permission/s)
    assert.ok(first.next.includes(`job_id ${first.job_id}, permission_id ${first.permission.id}`))
    const second = await server.reply(first)
    assert.deepEqual([second.job_id, second.permission.permission], [first.job_id, "bash"])
    const last = await server.reply(second.results[2], "reject")
    assert.deepEqual(statuses(last), ["completed", "completed", "failed"])
    assert.deepEqual([last.isError, server.place.exists("c")], [true, false])

    const chat = await serve(t, { place: server.place, env: TEXT })
    const { text } = await chat.call(BATCH, { calls: [read("a"), bash("echo ran"), read("a")] })
    const [, job_id, id] = /job_id (\w+), permission_id (\w+)/.exec(text)
    const result = async () => (await chat.call("opencode_job_result", { job_id })).text
    assert.match(await result(), /^\[2 bash: awaiting_permission]/)
    const rest = await chat.reply({ job_id, permission: { id } })
    assert.match(rest.text, /^\[2 bash]\nran\n\[3 read]\n1: alpha\n/)
    assert.match(await result(), /^\[1 read].*\[2 bash].*\[3 read]/s)
  })

  test("a person's answer in the client's form takes the batch on", async (t) => {
    const server = await serve(t, { env: AUTO, capabilities: { elicitation: {} } })
    server.client.setRequestHandler(ElicitRequestSchema, () => {
      return { action: "accept", content: { answer: "once" } }
    })
    const calls = [write(".exrc", "a"), write(".mcp.json", "{}"), bash("cat .mcp.json")]
    assert.equal((await server.ok(BATCH, { calls })).results[2].result.output, "{}")
  })

  test("a long batch goes on as a job, which can be waited for or cancelled", async (t) => {
    const server = await serve(t, { env: { ...AUTO, OPENCODE_MCP_WAIT_MAX_SECONDS: "0" } })
    const { place } = server
    const long = await server.call(BATCH, { calls: [bash("echo one"), bash(UNTIL_GO), write("b")] })
    assert.match(long.text, new RegExp(`Still running.*job_id ${long.job_id}`))
    let all = long.text
    await eventually("what is done", async () => {
      const { text } = await server.call("opencode_job_result", { job_id: long.job_id })
      all += text
      return text.startsWith("[2 bash: running]\nCall 3 will follow.")
    })
    assert.equal(all.split("[1 bash]\none\n").length, 2)
    place.write("go", "")
    assert.deepEqual([(await server.settled(long)).not_run, place.exists("b")], [0, true])

    const calls = [bash("echo $$ > pid; sleep 600"), write("c")]
    const { job_id } = await server.call(BATCH, { calls })
    const pid = await place.pid("pid")
    const cancelled = await server.call("opencode_job_cancel", { job_id })
    assert.deepEqual([cancelled.status, ...statuses(cancelled)], ["cancelled", "cancelled"])
    await gone(pid)
    assert.ok(!place.exists("c"))

    const endless = { calls: [bash("sleep 600")] }
    for (let count = 0; count < 8; count++) await server.call(BATCH, endless)
    await server.fails(BATCH, endless, /8 batches/)
  })

  test("reads run at once, and one that fails or is held stops no other", async (t) => {
    const files = { a: "alpha\n", "a.png": PNG, ".env": "KEY=canary-0123456789abcdef\n" }
    const server = await serve(t, { files, env: { OPENCODE_MCP_POLICY: "read-only" } })
    const calls = [read(".env"), read("missing"), call("grep", { pattern: "alp" }), read("a.png")]
    const held = await server.asks(READS, { calls }, "read")
    assert.deepEqual(statuses(held), ["awaiting_permission", "failed", "completed", "completed"])
    assert.equal(held.content[1].data, PNG.toString("base64"))
    assert.match((await server.reply(held)).text, /Only the user can answer/)
    await server.place.run(["approve", held.permission.id])
    assert.match((await server.settled(held)).text, /^\[1 read].*canary/s)
    await server.fails(READS, { calls: [read("missing")] }, /not found/)
    await server.fails(BATCH, { calls: [write("b")] }, /read-only/)
    const { tools } = await server.client.listTools()
    const batches = tools.filter(({ name }) => name.startsWith(BATCH))
    assert.deepEqual(
      batches.map(({ name, annotations }) => [name, annotations.readOnlyHint]),
      [[READS, true]],
    )
  })

  for (const env of [TEXT, {}]) {
    test(`results share the budget fairly: ${JSON.stringify(env)}`, async (t) => {
      const big = Array.from({ length: 900 }, (_, index) => `"é" ${index + 1} ${"x".repeat(30)}`)
      const files = { big: big.join("\n"), small: "all of it\n" }
      const server = await serve(t, { files, env: { ...AUTO, ...env } })
      const calls = [read("big"), read("small"), bash("cat big"), read("big")]
      const { text, content, ...structured } = await server.call(BATCH, { calls })
      for (const form of [text, structured])
        assert.ok(Buffer.byteLength(JSON.stringify(form)) <= 65536)
      const [first, small, command, last] = text.split(/^\[\d \w+]\n/m).slice(1)
      assert.match(small, /all of it/)
      assert.ok([first, command, last].every(({ length }) => length > 16_000))
      assert.ok(command.includes(big.at(-1)))
      const [, shown, offset] = /(\d+): .*\n.*offset=(\d+)/.exec(first)
      assert.equal(Number(offset), Number(shown) + 1)
      if (structured.results) assert.match(structured.results[0].result.output, /offset=\d+/)
      assert.doesNotMatch(text, /opencode_job_result|Send the output/)
      const saved = /All of it is in (.*)]/.exec(command)[1]
      assert.ok((await server.call("read", { filePath: saved })).text.includes(big.at(-1)))

      const few = await server.call(BATCH, { calls: Array(16).fill(bash("head -150 big")) })
      assert.doesNotMatch(few.text, /Send the output/)
      const job_id = /Whole with opencode_job_result: job_id (\w+)/.exec(few.text)[1]
      const whole = await server.call("opencode_job_result", { job_id })
      assert.equal(whole.text, `${big.slice(0, 150).join("\n")}\n`)
      const huge = await server.call(BATCH, { calls: [bash("seq 99999"), bash("seq 99999")] })
      assert.doesNotMatch(huge.text, /Whole with|Send the output/)

      const many = await server.call(READS, { calls: Array(32).fill(read("big")) })
      assert.equal(many.text.match(/Use offset=|with opencode_job_result/g).length, 32)
      assert.equal(many.results?.length ?? 32, 32)
    })
  }

  test("on the daemon the ids are given once, and the turn's end stops a batch", async (t) => {
    const daemon = await startDaemon(t, { files: { a: "alpha\n" } })
    const owner = await daemon.claim()
    const [turn, other] = [await daemon.begin(owner), await daemon.begin(owner)]
    const enveloped = call("read", { ...turn.scope, arguments: { filePath: "a" } })
    const calls = [read("a"), enveloped, call("opencode_process_start", { command: "true" })]
    const { job_id, results } = await turn.ok(BATCH, { calls, request_id: "one" })
    const { events } = await daemon.must("events", { owner_id: owner.owner_id })
    assert.deepEqual(
      [...new Set(events.map(({ event }) => event.job.job_id))],
      results.map((job) => job.job_id),
    )
    assert.match((await other.ok(READS, { calls: [call(OPEN, {})] })).text, /^\[1 opencode_project/)
    await other.fails(READS, { calls: [call(OPEN, { worktree: true })] }, /takes no arguments/)
    await other.fails(READS, { calls: [enveloped] }, /give thread_id once/)
    await other.fails("opencode_job_result", { job_id }, /no such job_id/)
    await other.ok(BATCH, { calls: [read("a")], request_id: "one" })

    const reply = turn.call(BATCH, { calls: [bash("echo $$ > pid; sleep 600"), write("b")] })
    const pid = await daemon.place.pid("pid")
    await turn.end()
    await gone(pid)
    assert.deepEqual([(await reply).status, daemon.place.exists("b")], ["cancelled", false])
  })
})
