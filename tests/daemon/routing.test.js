// One /mcp for many projects and threads: the envelope, and what each turn may see.
import assert from "node:assert/strict"
import fs from "node:fs"
import { test } from "node:test"
import { descendants, eventually, gone, isAlive } from "../support/place.js"
import { Caller } from "../support/servers.js"
import { counts, longJob, refused, startDaemon, whileDatabaseIsBusy, workerOf } from "./support.js"

const range = (length) => Array.from({ length }, (_, index) => index)

test("routing", async (t) => {
  const daemon = await startDaemon(t, { files: { "a.txt": "alpha\n" } })
  const { place } = daemon

  await t.test("tools are listed with no claim and no worker, each with the envelope", async () => {
    const { tools } = await (await daemon.client()).listTools()
    for (const { name, inputSchema } of tools) {
      if (name === "opencode_project_open") continue
      const wanted = [
        "env_id",
        "thread_id",
        "turn_id",
        ...(name.startsWith("opencode_") ? [] : ["arguments"]),
      ]
      for (const field of wanted)
        assert.ok(inputSchema.required.includes(field), `${name} needs ${field}`)
    }
    assert.ok(
      tools.find(({ name }) => name === "read").inputSchema.properties.arguments.properties
        .filePath,
    )
    assert.deepEqual(descendants(daemon.pid), [])
  })

  const owner = await daemon.claim()

  await t.test("a wrong or missing id reaches nothing, and reveals no valid one", async () => {
    const [turn, other] = [await daemon.begin(owner), await daemon.begin(owner)]
    const wrong = Object.keys(turn.scope).flatMap((name) =>
      [undefined, "wrong", "a b", 7].map((id) => ({ [name]: id })),
    )
    for (const change of [...wrong, { turn_id: other.scope.turn_id }]) {
      const caller = new Caller(turn.client, { ...turn.scope, ...change })
      const { text } = await caller.fails(
        "write",
        { filePath: "no.txt", content: "" },
        /user's latest message/,
      )
      for (const id of Object.values(turn.scope)) assert.ok(!text.includes(id), text)
    }
    const bare = await turn.client.callTool({
      name: "read",
      arguments: { ...turn.scope, filePath: "a.txt" },
    })
    assert.match(bare.content[0].text, /under `arguments`/)
    assert.equal(place.exists("no.txt"), false)
    await Promise.all([turn.end(), other.end()])
  })

  await t.test("listing, waiting, cancelling and replying see only the caller's turn", async () => {
    const asking = await daemon.claim({ permissions: {} })
    const [mine, theirs] = [await daemon.begin(asking), await daemon.begin(asking)]
    const job = await mine.asks("write", { filePath: "mine.txt", content: "" }, "edit")
    const seesNothing = async (turn) => {
      assert.deepEqual((await turn.call("opencode_job_list")).jobs, [])
      assert.deepEqual((await turn.call("opencode_permissions_pending")).requests, [])
      for (const tool of ["opencode_job_result", "opencode_job_cancel"]) {
        await turn.fails(tool, { job_id: job.job_id }, /no such job_id/)
      }
      assert.match((await turn.reply(job)).text, /no such job_id/)
    }
    await seesNothing(theirs)
    assert.equal((await mine.reply(job)).status, "completed")
    await mine.end()
    await seesNothing(await daemon.begin(asking, mine.scope.thread_id))
    assert.equal(
      (await mine.call("opencode_job_result", { job_id: job.job_id })).status,
      "completed",
    )
    await mine.fails("read", { filePath: "a.txt" }, /turn has ended/)
    await daemon.must("release", asking)
  })

  await t.test(
    "threads that edit one file at once lose nothing, and a stale write is refused",
    async () => {
      const turns = await Promise.all(range(3).map(() => daemon.begin(owner)))
      const lines = (word) => range(18).map((line) => `${word} ${line}.\n`)
      place.write("shared.txt", lines("old").join(""))
      await turns[0].ok("read", { filePath: "shared.txt" })
      const edit = (oldString, line) =>
        turns[line % 3].ok("edit", {
          filePath: "shared.txt",
          oldString,
          newString: lines("new")[line],
        })
      await Promise.all(lines("old").map(edit))
      assert.equal(place.read("shared.txt"), lines("new").join(""))
      await turns[0].fails("write", { filePath: "shared.txt", content: "" }, /stale/)
      await Promise.all(turns.map((turn) => turn.end()))
    },
  )

  await t.test(
    "ending a turn cancels only its jobs, and kills only a worker that does not confirm",
    async () => {
      const [polite, blocked, bystander] = await Promise.all(
        range(3).map(() => daemon.begin(owner)),
      )
      const jobs = await Promise.all(
        [polite, blocked, bystander].map((turn, n) => longJob(turn, place, `end${n}`)),
      )
      const workers = await Promise.all(
        [polite, blocked, bystander].map((turn) => workerOf(daemon, turn)),
      )
      process.kill(workers[1], "SIGSTOP")

      // The first `end` loses its connection. Its repeat must wait for the kill all the same.
      const dropped = new AbortController()
      const lost = daemon.control("end", { ...owner, ...blocked.scope }, { signal: dropped.signal })
      await eventually("the turn to close", async () => !(await daemon.thread(blocked)).turn_open)
      dropped.abort()
      await assert.rejects(lost)
      await Promise.all([polite.end(), blocked.end()])
      assert.deepEqual(workers.map(isAlive), [true, false, true])
      assert.deepEqual(
        [(await jobs[0].reply).status, (await jobs[1].reply).status],
        ["cancelled", "cancelled"],
      )
      await gone(jobs[0].pid, jobs[1].pid)
      assert.ok(isAlive(jobs[2].pid))
      const next = await daemon.begin(owner, blocked.scope.thread_id)
      assert.match((await next.ok("read", { filePath: "a.txt" })).text, /fresh worker/)
      await Promise.all([next.end(), bystander.end()])
    },
  )

  await t.test("an end that overtakes its begin leaves no turn open", async () => {
    const late = { ...owner, thread_id: "overtaken", turn_id: "late" }
    assert.equal((await daemon.must("end", late)).ended, false)
    await refused(daemon, "begin", late, 409, /has been used/)
  })

  await t.test(
    "a busy database stalls no call, and a new turn's work waits until it is on record",
    async () => {
      const working = await daemon.begin(owner)
      const { held, late } = await whileDatabaseIsBusy(place, async () => {
        const late = await daemon.begin(owner)
        const held = late.ok("bash", { command: "true" })
        await working.ok("read", { filePath: "a.txt" })
        assert.deepEqual((await late.call("opencode_job_list")).jobs, [])
        return { held, late }
      })
      await held
      await late.end()
      await refused(daemon, "begin", { ...owner, ...late.scope }, 409, /has been used/)
    },
  )
})

test("32 threads over 8 projects work at once, with no cross-talk", async (t) => {
  const daemon = await startDaemon(t)
  const gate = (root) => `${root}/gate`
  const roots = range(8).map((number) => daemon.place.folder(`project${number}`))
  const owners = await Promise.all(roots.map((root) => daemon.claim({ root })))
  const turns = []
  for (const number of range(32)) {
    // Thread ids repeat from project to project.
    const turn = await daemon.begin(owners[number % 8], `thread${number >> 3}`)
    turns.push(Object.assign(turn, { root: roots[number % 8], name: `mark-${number}-` }))
    await turn.ok("write", { filePath: turn.name, content: "old\n" })
  }
  const replies = turns.map(({ name }, number) => {
    const wait = "until [ -e gate ]; do sleep 0.5; done"
    return turns[number].call("bash", {
      command: `touch $TMPDIR/${name} ${name}up; ${wait}; pwd; ls $TMPDIR`,
    })
  })
  await eventually(
    "every command to run",
    () => turns.every(({ root, name }) => fs.existsSync(`${root}/${name}up`)),
    120,
  )
  const { environments, workers, jobs } = await counts(daemon)
  assert.deepEqual([environments, workers, jobs], [8, 32, 32])
  await refused(
    daemon,
    "begin",
    { ...owners[0], thread_id: "extra", turn_id: "extra" },
    429,
    /32 active threads/,
  )
  for (const root of roots) fs.writeFileSync(gate(root), "")

  const check = async (turn, number) => {
    const { output } = (await turn.settled(await replies[number])).result
    assert.deepEqual([output.split("\n")[0], output.match(/mark-\d+-/g)], [turn.root, [turn.name]])
    await turn.ok("edit", { filePath: turn.name, oldString: "old", newString: turn.name })
    assert.equal(fs.readFileSync(`${turn.root}/${turn.name}`, "utf8"), `${turn.name}\n`)
    await turn.fails("read", { filePath: gate(roots[(number + 1) % 8]) }, /external_directory/)
    const tools = (await turn.call("opencode_job_list")).jobs.map(({ tool }) => tool)
    assert.deepEqual(tools, ["write", "bash", "edit", "read"])
  }
  await Promise.all(turns.map(check))
  for (const owner of owners) {
    const { events, gap } = await daemon.must("events", { ...owner, cursor: 0 })
    assert.deepEqual(
      [gap, events.filter(({ event }) => event.type === "start").length],
      [false, 16],
    )
    assert.ok(events.every(({ event }) => event.scope.env_id === owner.env_id))
  }
})
