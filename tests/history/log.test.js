// The record of jobs.
import assert from "node:assert/strict"
import { test } from "node:test"
import { eventually } from "../support/place.js"
import { serve } from "../support/servers.js"
import { must, rows } from "./support.js"

test("log", async (t) => {
  const server = await serve(t, { transport: "http", files: { "src/a.txt": "old\n" } })
  const { place } = server
  assert.match(await must(place, "log"), /Nothing has run/)
  const edit = await server.reply(
    await server.asks(
      "edit",
      { filePath: "src/a.txt", oldString: "old", newString: "new" },
      "edit",
    ),
  )

  await t.test(
    "a job shows its time, thread, tool, arguments, approver, outcome and files",
    async () => {
      const command = await server.asks("bash", { command: "echo \x1b[2Jhello" }, "bash")
      await must(place, "approve", command.permission.id)
      await server.settled(command)
      await server.reply(await server.asks("bash", { command: "false" }, "bash"), "reject")
      const entries = await rows(place, "log")
      assert.deepEqual(
        entries.map(({ tool, summary, approver, outcome, files }) => [
          tool,
          summary,
          approver,
          outcome,
          files.length,
        ]),
        [
          ["edit", "src/a.txt", "client", "completed", 1],
          ["bash", "echo \x1b[2Jhello", "operator", "completed", 0],
          ["bash", "false", null, "rejected", 0],
        ],
      )
      const { stdout } = await place.run(["log"], { cwd: place.path("src") })
      const ids = `${edit.job_id}  ${entries[0].thread_id}`
      const first = `^[\\d-]+ [\\d:]+  ${ids}  completed, approved by client\n`
      assert.match(stdout, new RegExp(`${first}  edit src/a.txt\n    M src/a.txt\n`))
      assert.ok(!stdout.includes("\x1b"))
      assert.match(await must(place, "log", edit.job_id.slice(0, 14)), /^-old\n\+new$/m)
      assert.match((await place.run(["log", "job_none"])).stderr, /has no job/)
    },
  )

  await t.test("a job is there as soon as its call returns", async () => {
    for (let count = 0; count < 10; count++) {
      const { job_id } = await server.ok("read", { filePath: "src/a.txt" })
      const [last] = await rows(place, "log", "-n", "1")
      assert.deepEqual([last.job_id, last.outcome], [job_id, "completed"])
    }
  })

  await t.test("--follow prints a job as it waits and as it ends", async () => {
    const follower = place.start(["log", "--follow"])
    const job = await server.asks("bash", { command: "true" }, "bash")
    const shows = (outcome) =>
      eventually(outcome, () => RegExp(`${job.job_id} .* ${outcome}`).test(follower.output.stdout))
    await shows("awaiting_permission")
    await server.reply(job)
    await shows("completed")
  })

  await t.test("a diff hides the tokens that a tool wrote into a file", async () => {
    const env = { NOTION_TOKEN_V2: "a-notion-credential-that-must-not-show" }
    const content = `${place.token()} ${place.token("control-token")} ${env.NOTION_TOKEN_V2}\n`
    const { job_id } = await server.reply(
      await server.asks("write", { filePath: "leak", content }, "edit"),
    )
    const hides = async (...args) => {
      for (const form of [[], ["--json"]]) {
        assert.match(
          (await place.run([...args, ...form], { env })).stdout,
          /\[secret] \[secret] \[secret]/,
        )
      }
    }
    await hides("log", job_id)
    await hides("undo", "--dry-run")
    place.write("leak", "")
    await hides("restore", "leak", "--dry-run")
  })

  await t.test("it holds no token, and outlives the server", async () => {
    const tokens = [place.token(), place.token("control-token")]
    await server.asks("bash", { command: `echo ${tokens.join(" ")}` }, "bash")
    server.child.kill()
    await server.child.ended
    const { stdout } = await place.run(["log", "--json", "--root", place.root], { cwd: place.base })
    assert.match(stdout, new RegExp(`${edit.job_id}.*echo \\[secret] \\[secret].*unanswered`, "s"))
    for (const token of tokens)
      assert.ok(!place.read(`${place.state}/state.db`, "latin1").includes(token))
  })
})
