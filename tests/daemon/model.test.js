// Random control operations, checked against a model of claims and turns.
import assert from "node:assert/strict"
import { test } from "node:test"
import { eventually, random } from "../support/place.js"
import { Caller, Daemon } from "../support/servers.js"

const OWNERS = ["ann", "bob", "cat"]
const ENVIRONMENTS = ["east", "west"]
const THREADS = ["one", "two"]
const MAX_THREADS = 3
const STEPS = 500

/** Each operation returns the HTTP status that the daemon must give. */
class Model {
  owners = new Map()
  /** By environment and thread: `{owner_id, open, ended}`. */
  threads = new Map()
  used = new Set()

  thread({ env_id, thread_id }) {
    return this.threads.get(`${env_id} ${thread_id}`)
  }

  claim({ owner_id, env_id }) {
    if ((this.owners.get(owner_id) ?? env_id) !== env_id) return 409
    this.owners.set(owner_id, env_id)
    return 200
  }

  begin({ owner_id, env_id, thread_id, turn_id }) {
    if (this.owners.get(owner_id) !== env_id) return 404
    const { open, ended = [], owner_id: holder } = this.thread({ env_id, thread_id }) ?? {}
    if (open) return open === turn_id && holder === owner_id ? 200 : 409
    if (this.openTurns() === MAX_THREADS) return 429
    if (this.used.has(`${env_id} ${thread_id} ${turn_id}`)) return 409
    this.used.add(`${env_id} ${thread_id} ${turn_id}`)
    this.threads.set(`${env_id} ${thread_id}`, { owner_id, open: turn_id, ended })
    return 200
  }

  end({ owner_id, env_id, thread_id, turn_id }) {
    if (this.owners.get(owner_id) !== env_id) return 404
    const thread = this.thread({ env_id, thread_id })
    if (thread?.open && thread.owner_id !== owner_id) return 409
    if (turn_id) this.used.add(`${env_id} ${thread_id} ${turn_id}`)
    if (thread?.open && [thread.open, undefined].includes(turn_id)) {
      thread.ended.push(thread.open)
      thread.open = undefined
    }
    return 200
  }

  fence(fields) {
    return this.end({ ...fields, turn_id: undefined })
  }

  release({ owner_id }) {
    this.owners.delete(owner_id)
    for (const [key, thread] of this.threads)
      if (thread.owner_id === owner_id) this.threads.delete(key)
    return 200
  }

  openTurns() {
    return [...this.threads.values()].filter(({ open }) => open).length
  }
}

test("claim, begin, end, fence, release and expiry follow the model", async (t) => {
  const env = {
    OPENCODE_MCP_LEASE_SECONDS: "3",
    OPENCODE_MCP_MAX_THREADS: `${MAX_THREADS}`,
    OPENCODE_MCP_MAX_SPARES: "0",
  }
  const daemon = await Daemon.start(t, { env })
  const [model, { next, pick }, client] = [new Model(), random(4), await daemon.client()]
  const renew = (owners) =>
    Promise.all(owners.map((owner_id) => daemon.must("events", { owner_id })))
  const seen = new Set()

  for (let step = 1; step <= STEPS; step++) {
    const [owner_id, thread_id] = [pick(OWNERS), pick(THREADS)]
    const env_id = (next(6) && model.owners.get(owner_id)) || pick(ENVIRONMENTS)
    const turn_id =
      (!next(3) && model.thread({ env_id, thread_id })?.open) || `turn${(step >> 3) + next(3)}`
    const fields = { owner_id, env_id, thread_id, turn_id, root: daemon.place.folder(env_id) }
    const op = pick([
      ..."claim claim claim begin begin begin begin begin begin end end end fence release".split(
        " ",
      ),
    ])
    const [expected, { code, error }] = [model[op](fields), await daemon.control(op, fields)]
    const where = `step ${step}, ${op} ${JSON.stringify(fields)}: ${error}`
    assert.equal(code, expected, where)
    seen.add(`${op} ${code}`)

    if (step % 200 === 0) {
      const [silent, ...others] = model.owners.keys()
      await eventually(`${silent} to expire`, async () => {
        await renew(others)
        return (await daemon.must("status")).counts.owners === others.length
      })
      model.release({ owner_id: silent })
      seen.add(`expiry ${Boolean(silent)}`)
    }
    await renew([...model.owners.keys()])

    const { counts } = await daemon.must("status")
    const wanted = [model.owners.size, model.threads.size, model.openTurns()]
    assert.deepEqual([counts.owners, counts.threads, counts.turns], wanted, where)
    assert.ok(counts.workers <= MAX_THREADS, where)
    const [thread, caller] = [
      model.thread(fields),
      new Caller(client, { env_id, thread_id, turn_id }),
    ]
    if (thread?.open === turn_id)
      assert.equal((await caller.call("opencode_native_info")).directory, fields.root, where)
    else
      await caller.fails(
        "glob",
        { pattern: "*" },
        thread?.ended.includes(turn_id) ? /has ended/ : /No turn has/,
      )
  }
  for (const outcome of [
    "claim 409",
    "begin 404",
    "begin 409",
    "begin 429",
    "end 409",
    "fence 200",
    "expiry true",
  ]) {
    assert.ok(seen.has(outcome), `the run never reached ${outcome}`)
  }
})
