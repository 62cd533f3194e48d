// Claims, leases, signals and kills.
import assert from "node:assert/strict"
import { once } from "node:events"
import http from "node:http"
import { describe, test } from "node:test"
import { descendants, eventually, gone, isAlive, Place } from "../support/place.js"
import { Daemon } from "../support/servers.js"
import {
  attachedTurn,
  counts,
  countsReach,
  longJob,
  printedScope,
  refused,
  startDaemon,
  stopDaemonAfter,
  treeOf,
  whileDatabaseIsBusy,
  workerOf,
} from "./support.js"

const ASK_FOR_EDITS = { bash: "allow", edit: "ask" }
const ALLOW_BASH = { OPENCODE_MCP_PERMISSIONS: '{"bash":"allow"}' }

/** One job that awaits permission, one that runs, and one whose worker is stopped. */
async function hardCases(daemon, owner, name) {
  const [calm, blocked] = [await daemon.begin(owner), await daemon.begin(owner)]
  await calm.asks("write", { filePath: `${name}.txt`, content: "" }, "edit")
  const jobs = [
    await longJob(calm, daemon.place, `${name}1`),
    await longJob(blocked, daemon.place, `${name}2`),
  ]
  process.kill(await workerOf(daemon, blocked), "SIGSTOP")
  const pids = [...(await treeOf(daemon, calm)), ...(await treeOf(daemon, blocked))]
  return {
    pids,
    statuses: () => Promise.all(jobs.map(async ({ reply }) => (await reply).status)),
    calm,
  }
}

describe("lifetime", { concurrency: 2 }, () => {
  test("20 racing starters end with one daemon, and all attached", async (t) => {
    const place = new Place(t, { files: { "a.txt": "alpha\n" } })
    stopDaemonAfter(place)
    const starters = Array.from({ length: 20 }, () => place.start(["attach"]))
    const scopes = await Promise.all(starters.map((child) => printedScope(child)))
    assert.equal(new Set(scopes.map(({ turn_id }) => turn_id)).size, 20)
    const daemon = Daemon.find(place)
    const { owners, turns } = await counts(daemon)
    assert.deepEqual([owners, turns], [20, 20])
    assert.equal(place.read(`${place.state}/daemon.log`).match(/serving http/g).length, 1)
    await (await attachedTurn(place, starters[19])).ok("read", { filePath: "a.txt" })

    for (const child of starters.slice(1)) child.kill("SIGINT")
    for (const child of starters.slice(1)) assert.equal((await child.ended).code, 0)
    assert.equal((await counts(daemon)).owners, 1)
    await (await attachedTurn(place, starters[0])).ok("read", { filePath: "a.txt" })
  })

  test("a second daemon, another identity and another protocol are refused clearly", async (t) => {
    const daemon = await startDaemon(t)
    const second = await daemon.place.run(["daemon"])
    assert.equal(second.code, 1)
    assert.match(second.stderr, new RegExp(`pid ${daemon.pid}.* already running`))
    const other = await daemon.place.run(["attach"], {
      env: { OPENCODE_NOTION_MCP_URL: "https://example.com/mcp" },
    })
    assert.equal(other.code, 1)
    assert.match(other.stderr, /public URL none.*public URL https:\/\/example.com\/mcp/)
    await refused(daemon, "status", { protocol: 999 }, 409, /control protocol 1, not 999/)
  })

  test("a killed owner expires, with its processes, and the daemon then exits by itself", async (t) => {
    const env = { ...ALLOW_BASH, OPENCODE_MCP_LEASE_SECONDS: "3" }
    const place = new Place(t, { env })
    const daemon = await startDaemon(t, { place, env, args: ["--idle-exit", "3"] })
    const [killed, survivor] = [place.start(["attach"]), place.start(["attach"])]
    const [doomed, kept] = [await attachedTurn(place, killed), await attachedTurn(place, survivor)]
    await doomed.asks("write", { filePath: "never.txt", content: "" }, "edit")
    const [job, other] = [
      await longJob(doomed, place, "killed"),
      await longJob(kept, place, "kept"),
    ]
    const pids = await treeOf(daemon, doomed)
    process.kill(await workerOf(daemon, doomed), "SIGSTOP")
    killed.kill("SIGKILL")
    assert.match((await job.reply).text, /lease expired/)
    await gone(...pids)
    assert.deepEqual(
      [isAlive(other.pid), place.read("killed.runs"), place.exists("never.txt")],
      [true, "run\n", false],
    )
    survivor.kill()
    assert.equal((await daemon.child.ended).code, 0)
    assert.deepEqual([isAlive(other.pid), Daemon.find(place)], [false, undefined])
  })

  test("a killed worker fails its job once, and disturbs no other thread", async (t) => {
    const daemon = await startDaemon(t)
    const owner = await daemon.claim()
    const [victim, bystander] = [await daemon.begin(owner), await daemon.begin(owner)]
    const [job, other] = [
      await longJob(victim, daemon.place, "one"),
      await longJob(bystander, daemon.place, "two"),
    ]
    const pids = await treeOf(daemon, victim)
    process.kill(await workerOf(daemon, victim), "SIGKILL")
    assert.match((await job.reply).text, /did not finish.*not retried/)
    assert.equal(isAlive(job.pid), false)
    await gone(...pids)
    assert.equal(await victim.sh("cat one.runs"), "run\n")
    assert.ok(isAlive(other.pid))
    assert.match(
      daemon.child.output.stderr,
      new RegExp(`turn=${victim.scope.turn_id}.*lost its worker`),
    )
  })

  test("a killed daemon leaves no process, and its successor keeps tokens, roots and used turns", async (t) => {
    const first = await startDaemon(t)
    const { place } = first
    const tokens = () => [place.token(), place.token("control-token")]
    const [owner, before] = [await first.claim({ permissions: ASK_FOR_EDITS }), tokens()]
    const { calm } = await hardCases(first, owner, "killed")
    await calm.ok("opencode_process_start", { command: "sleep 600" })
    const temporary = (await calm.sh("echo $TMPDIR")).trim()
    const pids = descendants(first.pid).map(({ pid }) => pid)
    await countsReach(first, { jobs: 3 })
    first.child.kill("SIGKILL")
    await gone(first.pid, ...pids)

    const second = await startDaemon(t, { place })
    assert.deepEqual(tokens(), before)
    await refused(second, "begin", { ...owner, ...calm.scope }, 404, /claim again/)
    await refused(second, "claim", { ...owner, root: place.folder("other") }, 409, /another root/)
    await second.claim(owner)
    await refused(second, "begin", { ...owner, ...calm.scope }, 409, /has been used/)
    const next = await second.begin(owner, calm.scope.thread_id, "after")
    assert.equal(await next.sh("cat killed1.runs killed2.runs"), "run\nrun\n")
    assert.deepEqual([place.exists("killed.txt"), place.exists(temporary)], [false, false])
    assert.equal((await place.run(["log"])).stdout.match(/interrupted/g).length, 3)
  })

  test("release and SIGTERM stop jobs that wait for permission or have a blocked worker", async (t) => {
    const daemon = await startDaemon(t)
    const claim = () => daemon.claim({ permissions: ASK_FOR_EDITS })
    const [leaving, staying] = [await claim(), await claim()]
    const [released, signalled] = [
      await hardCases(daemon, leaving, "a"),
      await hardCases(daemon, staying, "b"),
    ]
    await daemon.must("release", leaving)
    assert.deepEqual(
      [released.pids.filter(isAlive), await released.statuses()],
      [[], ["cancelled", "cancelled"]],
    )
    assert.equal((await counts(daemon)).jobs, 3)
    await refused(daemon, "shutdown", {}, 409, /still serves/)

    daemon.child.kill("SIGTERM")
    assert.equal((await daemon.child.ended).code, 0)
    assert.deepEqual(
      [signalled.pids.filter(isAlive), await signalled.statuses()],
      [[], ["cancelled", "cancelled"]],
    )
    assert.deepEqual([daemon.place.exists("a.txt"), daemon.place.exists("b.txt")], [false, false])
  })

  for (const stop of ["end", "release", "SIGTERM"]) {
    test(`${stop} in mid-commit lets the commit finish, and says so`, async (t) => {
      const daemon = await startDaemon(t, { files: { "a.txt": "old\n" } })
      const owner = await daemon.claim()
      const turn = await daemon.begin(owner)
      await turn.ok("read", { filePath: "a.txt" })
      const { reply, stopped } = await whileDatabaseIsBusy(daemon.place, async () => {
        const reply = turn.call("write", { filePath: "a.txt", content: "new\n" })
        // Versions are saved just before the journal is written, which now waits.
        const versions = `${daemon.place.state}/history/versions`
        const saved = () =>
          daemon.place.run([versions, "-type", "f", "-size", "+0"], { program: "find" })
        await eventually("the commit to begin", async () =>
          /[0-9a-f]{62}/.test((await saved()).stdout),
        )
        const stopped =
          stop === "SIGTERM" ? daemon.child.kill() : daemon.must(stop, { ...owner, ...turn.scope })
        await eventually("the turn to end", () => daemon.child.output.stderr.includes("turn ended"))
        return { reply, stopped }
      })
      await stopped
      assert.match((await reply).text, /change was saved|Wrote file/)
      assert.equal(daemon.place.read("a.txt"), "new\n")
      assert.equal((await daemon.place.run(["undo"])).code, 0)
      assert.equal(daemon.place.read("a.txt"), "old\n")
    })
  }

  test("a connection that drops during a claim or a release leaves nothing behind", async (t) => {
    const daemon = await startDaemon(t)
    /** Sends a request, and drops its connection once a later one has been told of no owner. */
    async function abandon(body) {
      const headers = { authorization: `Bearer ${daemon.place.token("control-token")}` }
      const request = http.request(daemon.control_url, { method: "POST", headers, agent: false })
      const closed = new Promise((resolve) => request.on("error", () => {}).on("close", resolve))
      await once(request.end(JSON.stringify(body)), "finish")
      await countsReach(daemon, { owners: 0 })
      request.destroy()
      await closed
    }
    const owner = { owner_id: "dropped", env_id: "dropped" }
    await whileDatabaseIsBusy(daemon.place, () =>
      abandon({ op: "claim", ...owner, root: daemon.place.root }),
    )
    await daemon.claim({ ...owner, permissions: ASK_FOR_EDITS })
    assert.equal((await counts(daemon)).owners, 1)
    const { pids } = await hardCases(daemon, owner, "dropped")
    await abandon({ op: "release", ...owner })
    await gone(...pids)
    await countsReach(daemon, { owners: 0, threads: 0, spares: 0 })
    await daemon.must("release", owner)
    await daemon.must("shutdown")
    assert.equal((await daemon.child.ended).code, 0)
  })
})
