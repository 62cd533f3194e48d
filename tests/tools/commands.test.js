// Commands return all of their output, promptly, and leave nothing behind.
import assert from "node:assert/strict"
import fs from "node:fs"
import test from "node:test"
import { ALLOW_ALL, eventually, gone, isAlive } from "../support/place.js"
import { serve } from "../support/servers.js"

const peakBytes = (pid) =>
  1024 * Number(/VmHWM:\s*(\d+)/.exec(fs.readFileSync(`/proc/${pid}/status`, "utf8"))[1])

test("commands", async (t) => {
  const server = await serve(t, { env: ALLOW_ALL })
  const { place } = server

  await t.test("the end of the output is never lost", async () => {
    const whole = Array.from({ length: 30000 }, (_, index) => `${index + 1}\n`).join("")
    for (let round = 0; round < 25; round++) {
      for (const job of await Promise.all(
        [0, 1, 2, 3].map(() => server.ok("bash", { command: "seq 30000" })),
      )) {
        assert.ok(
          whole.endsWith(job.text.split("\n\n").at(-1)) && job.text.endsWith("\n29999\n30000\n"),
        )
        assert.equal(fs.readFileSync(job.result.metadata.outputPath, "utf8"), whole)
      }
    }
    const { outputPath } = (await server.ok("bash", { command: "seq 2500" })).result.metadata
    assert.ok(fs.readFileSync(outputPath, "utf8").endsWith("\n2500\n"))
  })

  await t.test("a background child does not hold up the reply", async () => {
    for (const start of ["sleep 600", "setsid sleep 600"]) {
      const job = await server.ok("bash", { command: `${start} & echo $! > pid; echo done` })
      assert.match(job.text, /^done\nChanged: pid\nStill running as process_id /)
      assert.ok(isAlive(await place.pid("pid")))
    }
  })

  await t.test("one command leaves no state to the next, even by killing what ran it", async () => {
    await server.sh("cd /usr; export LEFT=over; umask 777; trap '' TERM")
    assert.equal(
      await server.sh('echo "$PWD [$LEFT]"; trap -p; touch made; test -r made'),
      `${place.root} []\n`,
    )
    const supervisor = Number(await server.sh("echo $PPID"))
    process.kill(supervisor, "SIGTERM")
    await eventually("it to be reaped", () => !fs.existsSync(`/proc/${supervisor}`))
    assert.match(
      (await server.ok("bash", { command: "kill -KILL $PPID" })).text,
      /killed by SIGKILL/,
    )
    assert.equal(await server.sh("echo next"), "next\n")
  })

  await t.test("paths after a cd, and many variables, are no obstacle", async () => {
    assert.equal(
      await server.sh("echo a > up; mkdir -p build; cd build && cat ../up && cd .."),
      "a\n",
    )
    assert.equal(await server.sh(`echo "${"$A_LONG_NAME".repeat(40)}\${B:-b}"`), "b\n")
  })

  await t.test("a signal is named", async () => {
    const job = await server.ok("bash", { command: "echo last; kill -SEGV $$" })
    assert.deepEqual(
      [job.text, job.result.metadata.signal],
      ["last\nThe command was killed by SIGSEGV.", "SIGSEGV"],
    )
  })

  await t.test(
    "a timeout or a cancel ends children that resist, and keeps the output",
    async () => {
      const command =
        "rm -f child; echo so far; (trap '' TERM; setsid sleep 600 & echo $! > child; wait) >/dev/null & wait"
      // On a busy machine the time can run out before there is a child to resist.
      for (let timeout = 250; !place.exists("child") || !place.read("child"); timeout *= 2) {
        const { text } = await server.ok("bash", { command, timeout })
        assert.match(text, new RegExp(`exceeding timeout ${timeout} ms`))
        assert.ok(text.startsWith("so far\n") || !place.exists("child"), text)
      }
      await gone(await place.pid("child"))

      fs.rmSync(place.path("child"))
      const running = server.call("bash", { command })
      const child = await place.pid("child")
      await server.call("opencode_job_cancel", {
        job_id: (await server.call("opencode_job_list")).jobs.at(-1).job_id,
      })
      assert.match((await running).text, /^so far\n.*cancelled/s)
      assert.equal(isAlive(child), false)
    },
  )

  await t.test("a flood takes flat memory and a bounded, private file", async () => {
    const worker = await server.workerPid()
    const before = peakBytes(worker)
    for (let round = 0; round < 5; round++) {
      const job = await server.ok("bash", {
        command: "yes 0123456789 | head -c 200000000; echo the end",
      })
      assert.match(job.text.slice(-100), /the end\nThe saved file holds only the first 64 MiB\.$/)
      const { size, mode } = fs.statSync(job.result.metadata.outputPath)
      assert.deepEqual([Math.round(size / 2 ** 20), mode & 0o777], [64, 0o600])
    }
    assert.ok(peakBytes(worker) - before < 100 * 2 ** 20)
    assert.ok(
      Number.parseInt(await server.sh("du -sm ~/.local/share/opencode/tool-output"), 10) <= 257,
    )
  })

  await t.test("progress is coalesced", async () => {
    const messages = []
    const command = "seq -f 'line %g' 3000; until [ -e heard ]; do sleep 0.01; done"
    const job = await server.call(
      "bash",
      { command },
      {
        onprogress: ({ message }) => {
          messages.push(message)
          if (message.endsWith("line 3000")) place.write("heard", "")
        },
      },
    )
    assert.match(job.text, /line 3000\n$/)
    assert.ok(messages.length > 0 && messages.join("").length < 30000)
  })

  await t.test("a command gets no input, no channel and none of our variables", async () => {
    assert.equal(await server.sh("cat; ls /proc/$$/fd; true"), "0\n1\n2\n")
    assert.doesNotMatch(await server.sh("env"), /OPENCODE_MCP_|NOTIONCODE_|BUN_JSC_/)
  })

  await t.test("input that cannot be run is refused", async () => {
    await server.fails("bash", { command: `echo ${"x".repeat(140000)}` }, /128 KiB limit/)
    await server.fails("bash", { command: "echo \0" }, /NUL/)
    await server.fails("bash", { command: `true ${"a ".repeat(30000)}` }, /5000 words/)
    await server.fails("bash", { command: "true", workdir: "missing" }, /not a folder/)
    assert.equal((await server.sh(`cat <<E | wc -c\n${"x".repeat(120000)}\nE`)).trim(), "120001")
    assert.equal((await server.sh(`echo "${"x".repeat(120000)}" | wc -c`)).trim(), "120001")
  })
})
