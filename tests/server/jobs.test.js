// The life of a job: permissions, waits, cancels, deadlines, progress and limits.
import assert from "node:assert/strict"
import { describe, test } from "node:test"
import { ALLOW_ALL, eventually, gone, UNTIL_GO } from "../support/place.js"
import { Caller, connectHttp, serve, TRANSPORTS } from "../support/servers.js"

const NO_WAIT = { ...ALLOW_ALL, OPENCODE_MCP_WAIT_MAX_SECONDS: "0" }

for (const transport of TRANSPORTS) {
  describe(transport, { concurrency: 4 }, () => {
    test("a request is approved once, rejected, or left alone by a mismatched reply", async (t) => {
      const server = await serve(t, { transport })
      const write = await server.asks("write", { filePath: "a.txt", content: "hello\n" }, "edit")
      const command = await server.asks("bash", { command: "touch b.txt" }, "bash")
      assert.deepEqual(
        [write.status, write.isError, write.permission.patterns],
        ["awaiting_permission", false, ["a.txt"]],
      )
      assert.match(write.permission.metadata.diff, /^\+hello$/m)
      assert.ok(write.text.includes(write.job_id) && write.text.includes(write.permission.id))
      const { requests } = await server.call("opencode_permissions_pending")
      assert.deepEqual(
        requests.map(({ id }) => id),
        [write.permission.id, command.permission.id],
      )

      assert.match(
        (await server.reply({ ...write, permission: command.permission })).text,
        /not what this job is waiting for/,
      )
      assert.match((await server.reply(write, "always")).text, /Invalid reply/)
      assert.equal(server.place.exists("a.txt"), false)

      assert.equal((await server.reply(write)).status, "completed")
      assert.equal((await server.reply(write)).isError, true)
      const rejected = await server.reply(command, "reject")
      assert.deepEqual([rejected.status, rejected.isError], ["failed", true])
      assert.deepEqual(
        [server.place.read("a.txt"), server.place.exists("b.txt")],
        ["hello\n", false],
      )
      await server.asks("write", { filePath: "a.txt", content: "again\n" }, "edit")
    })

    test("rules apply in their order, and cannot lift a permanent denial", async (t) => {
      const rules = {
        bash: { "*": "allow", "rm *": "deny", "rm ok*": "allow" },
        external_directory: "allow",
      }
      const files = { ok: "", keep: "", ".env": "A=1", ".env.example": "A=" }
      const server = await serve(t, {
        transport,
        files,
        env: { OPENCODE_MCP_PERMISSIONS: JSON.stringify(rules) },
      })
      await server.sh("rm ok")
      await server.fails("bash", { command: "true && rm keep" }, /denied by the rule bash: "rm \*"/)
      await server.fails("read", { filePath: "/etc/passwd" }, /external_directory/)
      await server.asks("read", { filePath: ".env" }, "read")
      await server.ok("read", { filePath: ".env.example" })
      await server.asks("webfetch", { url: "http://127.0.0.1:9/" }, "webfetch")
      assert.deepEqual([server.place.exists("ok"), server.place.exists("keep")], [false, true])
    })

    test("a wait that ends is no cancellation", async (t) => {
      const server = await serve(t, { transport, env: NO_WAIT })
      const { job_id, status, text } = await server.call("bash", {
        command: `echo early; ${UNTIL_GO}; echo late`,
      })
      assert.equal(status, "running")
      assert.ok(text.includes(job_id))
      const running = await eventually("progress", async () => {
        const job = await server.call("opencode_job_result", { job_id, wait_seconds: 0.1 })
        return job.progress && job
      })
      assert.deepEqual([running.status, running.progress.output], ["running", "early\n"])
      await server.fails("opencode_job_result", { job_id, wait_seconds: 51 }, /from 0 to 50/)
      await server.fails("opencode_job_result", { job_id: "job_unknown" }, /no such job_id/)
      server.place.write("go", "")
      assert.equal((await server.settled({ job_id })).text, "early\nlate\n")
      const [summary] = (await server.call("opencode_job_list")).jobs
      assert.deepEqual(Object.keys(summary), [
        "job_id",
        "tool",
        "status",
        "created_at",
        "updated_at",
        "exit",
      ])
    })

    test("a cancel ends the command and keeps its output, or withdraws its request", async (t) => {
      const server = await serve(t, {
        transport,
        env: { ...NO_WAIT, OPENCODE_MCP_PERMISSIONS: '{"bash":"allow"}' },
      })
      const { job_id } = await server.call("bash", {
        command: "echo begun; trap '' TERM; echo $$ > pid; sleep 600",
      })
      const pid = await server.place.pid("pid")
      // The job stays "cancelling" for as long as its worker cannot confirm.
      const worker = await server.workerPid()
      process.kill(worker, "SIGSTOP")
      const cancel = server.call("opencode_job_cancel", { job_id })
      await eventually(
        "cancelling",
        async () => (await server.call("opencode_job_result", { job_id })).status === "cancelling",
      )
      process.kill(worker, "SIGCONT")
      const { status, isError, text } = await cancel
      assert.deepEqual([status, isError], ["cancelled", true])
      assert.match(text, /^begun\n/)
      await gone(pid)

      const write = await server.call("write", { filePath: "a.txt", content: "x" })
      const asking = await server.call("opencode_job_result", {
        job_id: write.job_id,
        wait_seconds: 30,
      })
      assert.equal(
        (await server.call("opencode_job_cancel", { job_id: write.job_id })).status,
        "cancelled",
      )
      assert.equal((await server.reply(asking)).isError, true)
      assert.equal(server.place.exists("a.txt"), false)
    })

    test("the deadline ends a command, and a request that nobody answers", async (t) => {
      const env = {
        OPENCODE_MCP_PERMISSIONS: '{"bash":"allow"}',
        OPENCODE_MCP_JOB_TIMEOUT_SECONDS: "5",
      }
      const server = await serve(t, { transport, env })
      const write = await server.asks("write", { filePath: "a.txt", content: "x" }, "edit")
      const job = await server.fails(
        "bash",
        { command: "echo $$ > pid; sleep 600" },
        /deadline of 5 s/,
      )
      assert.equal(job.status, "failed")
      await gone(await server.place.pid("pid"))
      assert.match((await server.settled(write)).text, /deadline/)
    })

    test("progress notifications show a running command's output", async (t) => {
      const server = await serve(t, { transport, env: ALLOW_ALL })
      const onprogress = ({ message }) =>
        message.endsWith(": step one") && server.place.write("go", "")
      const job = await server.call(
        "bash",
        { command: `echo step one; ${UNTIL_GO}` },
        { onprogress },
      )
      assert.equal(job.status, "completed")
    })

    test("running and retained jobs are limited", async (t) => {
      const env = { ...NO_WAIT, OPENCODE_MCP_MAX_JOBS: "8", OPENCODE_MCP_MAX_CONCURRENT: "2" }
      const server = await serve(t, { transport, env })
      const first = await server.call("bash", { command: UNTIL_GO })
      const second = await server.call("bash", { command: "sleep 600" })
      await server.fails(
        "bash",
        { command: "touch third" },
        /limit of 2 running jobs \(OPENCODE_MCP_MAX_CONCURRENT\)/,
      )
      server.place.write("go", "")
      await server.settled(first)
      for (let count = 0; count < 10; count++)
        await server.settled(await server.call("glob", { pattern: "*" }))
      const { jobs } = await server.call("opencode_job_list")
      assert.deepEqual(
        [jobs.length, jobs[0].job_id, server.place.exists("third")],
        [8, second.job_id, false],
      )
    })
  })
}

test("over HTTP a job outlives its connection, is listed, and runs once", async (t) => {
  const server = await serve(t, { transport: "http", env: ALLOW_ALL })
  const lost = server
    .call("bash", { command: `echo $$ >> ran; ${UNTIL_GO}; echo done` })
    .catch(() => "lost")
  const pid = await server.place.pid("ran")
  await server.client.close()
  assert.equal(await lost, "lost")

  const again = new Caller(await connectHttp(server.place, server.url))
  const { jobs } = await again.call("opencode_job_list")
  assert.deepEqual(
    jobs.map(({ status }) => status),
    ["running"],
  )
  server.place.write("go", "")
  assert.equal((await again.settled(jobs[0])).text, "done\nChanged: ran")
  assert.equal(server.place.read("ran"), `${pid}\n`)
})

test("over stdio, withdrawing a call cancels its job", async (t) => {
  const server = await serve(t, { env: ALLOW_ALL })
  const withdrawal = new AbortController()
  server
    .call("bash", { command: "echo $$ > pid; sleep 600" }, { signal: withdrawal.signal })
    .catch(() => {})
  const pid = await server.place.pid("pid")
  withdrawal.abort()
  await gone(pid)
})

test("over stdio, withdrawing an answered call or a poll cancels nothing", async (t) => {
  const server = await serve(t, { env: NO_WAIT })
  const { job_id } = await server.call("bash", { command: `${UNTIL_GO}; echo done` })
  for (const requestId of [0, 1, 2, 3])
    await server.client.notification({ method: "notifications/cancelled", params: { requestId } })

  // Messages are read in order, so the answer to a later call shows that the earlier has arrived.
  const laterCall = async () => server.settled(await server.call("glob", { pattern: "*" }))
  const withdrawal = new AbortController()
  const { signal } = withdrawal
  const poll = server.call("opencode_job_result", { job_id, wait_seconds: 50 }, { signal })
  await laterCall()
  withdrawal.abort()
  await assert.rejects(poll)
  await laterCall()
  assert.equal((await server.call("opencode_job_result", { job_id })).status, "running")
  server.place.write("go", "")
  assert.equal((await server.settled({ job_id })).text, "done\n")
})
