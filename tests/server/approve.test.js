// Approvals that a model cannot give itself.
import assert from "node:assert/strict"
import { execFileSync } from "node:child_process"
import test from "node:test"
import { binary, eventually } from "../support/place.js"
import { Daemon, serve } from "../support/servers.js"

const OPERATOR = { OPENCODE_MCP_APPROVER: "operator" }

test("with the operator as approver, only `approve` answers, for every server", async (t) => {
  const standalone = await serve(t, { env: OPERATOR })
  const { place } = standalone
  const daemon = await Daemon.start(t, { place })
  const shared = await daemon.begin(await daemon.claim({ permissions: {} }))
  assert.equal((await place.run(["approve"])).stdout, "No request is waiting.\n")

  const command = `touch ran # \x1b[2K\r\u202Eharmless\n${"# filler\n".repeat(10000)}# the very end`
  const first = await standalone.asks("bash", { command }, "bash")
  const second = await shared.asks(
    "write",
    { filePath: "a", content: "\x1b]0;title\x07new\n" },
    "edit",
  )
  for (const [caller, job] of [
    [standalone, first],
    [shared, second],
  ]) {
    assert.ok(
      !(await caller.client.listTools()).tools.some(
        ({ name }) => name === "opencode_permission_reply",
      ),
    )
    assert.match((await caller.reply(job)).text, /Unknown tool/)
    assert.match(job.text, /from the user/)
  }

  const { stdout } = await place.run(["approve"])
  for (const text of [
    first.permission.id,
    second.permission.id,
    "| touch ran # \\u{1b}[2K\\r\\u{202e}harmless",
    "| # the very end",
    "| +\\u{1b}]0;title\\u{7}new",
  ]) {
    assert.ok(stdout.includes(text), text)
  }
  assert.doesNotMatch(stdout, /[^\n -~]/)

  assert.equal((await place.run(["approve", "per_unknown"])).code, 1)
  const waiting = standalone.call("opencode_job_result", { job_id: first.job_id })
  assert.equal((await place.run(["approve", first.permission.id])).code, 0)
  assert.equal((await place.run(["approve", second.job_id, "--reject"])).code, 0)
  assert.deepEqual(
    [(await waiting).status, (await shared.settled(second)).status],
    ["completed", "failed"],
  )
  assert.deepEqual([place.exists("ran"), place.exists("a")], [true, false])
})

test("a command cannot run `approve` for itself", async (t) => {
  const server = await serve(t, {
    env: { ...OPERATOR, OPENCODE_MCP_PERMISSIONS: '{"bash":"allow"}' },
  })
  const job = await server.asks("write", { filePath: "a", content: "x" }, "edit")
  const attempt = await server.ok("bash", {
    command: `HOME=${server.place.home} ${binary} approve ${job.permission.id}`,
  })
  assert.notEqual(attempt.result.metadata.exit, 0)
  assert.equal(
    (await server.call("opencode_job_result", { job_id: job.job_id, wait_seconds: 0 })).status,
    "awaiting_permission",
  )
})

test("on a terminal, `approve` shows a coloured diff and asks", async (t) => {
  const server = await serve(t, { env: OPERATOR, files: { a: "old\n" } })
  const { place } = server
  const tmux = (...args) =>
    execFileSync("tmux", ["-S", `${place.base}/tmux`, ...args], {
      env: place.env,
      encoding: "utf8",
    })
  tmux("new-session", "-d", "-x", "150", "-y", "50", binary, "approve", "--watch")
  place.defer(() => tmux("kill-server"))
  const prompts = () => tmux("capture-pane", "-p").split("Allow once?").length - 1

  for (const [index, [key, status]] of [
    ["n", "failed"],
    ["y", "completed"],
  ].entries()) {
    const call = server.call("edit", { filePath: "a", oldString: "old", newString: "new" })
    await eventually("the question", () => prompts() > index)
    tmux("send-keys", key, "Enter")
    assert.equal((await server.settled(await call)).status, status)
  }
  assert.ok(tmux("capture-pane", "-p", "-e").includes("\x1b[32m+new"))
  assert.equal(place.read("a"), "new\n")
})
