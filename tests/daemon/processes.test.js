// Processes that outlive a call.
import assert from "node:assert/strict"
import { test } from "node:test"
import { eventually, gone, isAlive } from "../support/place.js"
import { readUntil, startDaemon } from "./support.js"

const start = async (turn, command, options) =>
  (await turn.ok("opencode_process_start", { command, ...options })).result.process_id
const type = (turn, process_id, input) => turn.call("opencode_process_io", { process_id, input })
const stop = (turn, process_id) => turn.call("opencode_process_stop", { process_id })

test("processes", async (t) => {
  const files = { "site/index.html": "hello from the site" }
  // The system's Python: a version manager's shim would look for its files in the throw-away home.
  const env = { PATH: `/usr/bin:${process.env.PATH}`, SOME_SECRET: "hidden" }
  const daemon = await startDaemon(t, { files, env })
  const { place } = daemon
  const owner = await daemon.claim()
  const turn = await daemon.begin(owner)

  await t.test("an HTTP server is started, queried in a later turn, and stopped", async () => {
    const first = await daemon.begin(owner)
    const command = "python3 -u -m http.server 0 --bind 127.0.0.1"
    const process_id = await start(first, command, { workdir: "site" })
    const url = /http:\/\/[\d.:]+\//.exec(
      (await readUntil(first, process_id, /http:\S+\/\)/)).output,
    )[0]
    await first.end()
    await first.fails("opencode_process_stop", { process_id }, /turn has ended/)
    await turn.fails("opencode_process_stop", { process_id }, /no such process_id/)

    const later = await daemon.begin(owner, first.scope.thread_id)
    assert.match(await later.sh(`curl -s ${url}`), /hello from the site/)
    assert.doesNotMatch((await readUntil(later, process_id, /GET \/ /)).output, /Serving HTTP/)
    assert.deepEqual((await later.call("opencode_job_list")).processes, [
      { process_id, command, running: true },
    ])
    assert.equal((await stop(later, process_id)).running, false)
    await assert.rejects(fetch(url))
    assert.deepEqual((await later.call("opencode_job_list")).processes, [])
    assert.equal((await stop(later, process_id)).running, false)
  })

  await t.test("a Python REPL runs on a terminal, whose escapes are stripped", async () => {
    const process_id = await start(turn, "python3 -q", { tty: true })
    const answer = async (input, pattern) =>
      readUntil(turn, process_id, pattern, await type(turn, process_id, input))
    await readUntil(turn, process_id, />>> /)
    await answer("import sys, time; print(sys.stdin.isatty(), 6 * 7)\n", /True 42\n/)
    const { output } = await answer(
      "print(chr(27) + '[31m' + 'r' + 'ed' + chr(27) + '[0m!')\n",
      /red!\n/,
    )
    assert.ok(!output.includes("\x1b") && !output.includes("\r"))
    await answer("print('a' + 'sleep'); time.sleep(600)\n", /asleep/)
    await answer("\x03", /KeyboardInterrupt/)
    await type(turn, process_id, "exit(4)\n")
    const last = await eventually("the exit", () =>
      type(turn, process_id).then((reply) => !reply.running && reply),
    )
    assert.equal(last.exit, 4)
    await turn.fails("opencode_process_io", { process_id, input: "1\n" }, /has ended/)
  })

  await t.test("a line too long for a terminal is refused, not cut", async () => {
    const process_id = await start(turn, "cat > typed", { tty: true })
    const refused = (input) =>
      turn.fails("opencode_process_io", { process_id, input }, /4095 bytes.*without tty/)
    await refused(`short\n${"é".repeat(2048)}\n`)
    await type(turn, process_id, "y".repeat(4000))
    await refused(`${"y".repeat(96)}\n`)
    await type(turn, process_id, `${"y".repeat(95)}\nend\n`)
    await eventually("the lines", () => place.read("typed").endsWith("end\n"))
    assert.equal(place.read("typed"), `${"y".repeat(4095)}\nend\n`)
    await stop(turn, process_id)
  })

  await t.test("a start and its input are judged as commands", async () => {
    const rules = { bash: { "*": "ask", "echo *": "allow", "rm *": "deny" } }
    const asking = await daemon.begin(await daemon.claim({ permissions: rules }))
    await asking.fails("opencode_process_start", { command: "rm -r site" }, /denied by the rule/)
    const { process_id } = (
      await asking.reply(await asking.asks("opencode_process_start", { command: "sh" }, "bash"))
    ).result
    await readUntil(asking, process_id, /allowed/, await type(asking, process_id, "echo allowed\n"))
    await asking.fails(
      "opencode_process_io",
      { process_id, input: "rm -r site\n" },
      /denied by the rule/,
    )
    for (const input of ["touch rejected\n", "echo half"]) {
      await asking.reply(
        await asking.asks("opencode_process_io", { process_id, input }, "bash"),
        "reject",
      )
    }
    await asking.reply(
      await asking.asks("opencode_process_io", { process_id, input: "touch approved\n" }, "bash"),
    )
    await eventually("the approved file", () => place.exists("approved"))
    assert.deepEqual([place.exists("rejected"), place.exists("site")], [false, true])
  })

  await t.test("a process has a command's sandbox and environment", async () => {
    const command = `touch "$(echo ${place.folder("outside")})/file"; env | grep -v '^TERM=' | sort; echo finished`
    const { output } = await readUntil(turn, await start(turn, command), /finished\n/)
    assert.equal(output, await turn.sh(command))
    assert.deepEqual([place.exists("../outside/file"), output.includes("hidden")], [false, false])
  })

  await t.test("children that bash leaves behind are named, read and stopped", async () => {
    for (const prefix of ["", "setsid"]) {
      const script = `echo $$ > child${prefix}; until [ -e speak${prefix} ]; do sleep 0.05; done; echo late; exec sleep 600`
      const { text } = await turn.ok("bash", { command: `${prefix} sh -c '${script}' &` })
      const [, process_id] =
        /Still running as process_id (\w+): .*sh -c echo/.exec(text) ?? assert.fail(text)
      const pid = await place.pid(`child${prefix}`)
      place.write(`speak${prefix}`, "")
      await readUntil(turn, process_id, /late/)
      await turn.fails("opencode_process_io", { process_id, input: "x\n" }, /takes no input/)
      assert.equal((await stop(turn, process_id)).running, false)
      assert.equal(isAlive(pid), false)
    }
  })

  await t.test("a flood keeps its newest output, and reports the gap", async () => {
    const process_id = await start(turn, "yes 語語語 | head -n 500000; echo end")
    await eventually("its end", async () => (await daemon.thread(turn)).processes.length === 0)
    const { output, gap, text } = await type(turn, process_id)
    assert.match(output, /^(語*\n)+end\n$/)
    assert.equal(gap + Buffer.byteLength(output), 5_000_004)
    assert.ok(text.startsWith(`[${gap} bytes of older output were dropped]`))
  })

  await t.test(
    "a running process does not make the user's own git settings look like a command's",
    async () => {
      await place.run(["init", "-q"], { program: "git" })
      const working = await daemon.begin(owner)
      const process_id = await start(working, "sleep 600")
      await place.run(["config", "user.name", "Someone"], { program: "git" })
      assert.equal(
        (await working.ok("bash", { command: "git config user.name" })).text,
        "Someone\n",
      )
      await stop(working, process_id)
    },
  )

  await t.test("a thread has at most 16, and they die with it", async () => {
    const leaving = await daemon.claim()
    const crowded = await daemon.begin(leaving)
    const pids = []
    for (let count = 0; count < 16; count++) {
      await start(crowded, `trap '' TERM; echo $$ > crowd${count}; exec sleep 600`)
      pids.push(await place.pid(`crowd${count}`))
    }
    await crowded.fails("opencode_process_start", { command: "true" }, /already has 16 processes/)
    await daemon.must("release", leaving)
    await gone(...pids)
  })
})
