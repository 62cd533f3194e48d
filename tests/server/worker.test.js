// A worker that dies or misbehaves costs its own jobs only, and nothing outlives the server.
import assert from "node:assert/strict"
import { execFileSync } from "node:child_process"
import fs from "node:fs"
import path from "node:path"
import { describe, test } from "node:test"
import { ALLOW_ALL, descendants, eventually, gone, Place, repository } from "../support/place.js"
import { serve, TRANSPORTS } from "../support/servers.js"

const BUN = /^bun = "(.*)"/m.exec(
  fs.readFileSync(path.join(repository, "runtime-lock.toml"), "utf8"),
)[1]
const DETACHED = "echo once >> ran; (trap '' TERM; setsid sleep 600 & echo $! > orphan); sleep 600"

/** A shell command that writes one frame to the channel. */
function frame(message) {
  const json = Buffer.from(JSON.stringify(message))
  const header = Buffer.alloc(8)
  header.writeUInt32BE(json.length + 4)
  header.writeUInt32BE(json.length, 4)
  return `printf '${[...header, ...json].map((byte) => `\\${byte.toString(8).padStart(3, "0")}`).join("")}' >&3`
}
const READY = frame({ type: "ready", version: 1, bun: BUN })

function failingWorker(t, transport, script, env = {}) {
  const place = new Place(t)
  const fake = place.write(
    "../fake-bun",
    `#!/bin/sh\n[ "$1" = --version ] && echo ${BUN} && exit\n${script}\n`,
    {
      mode: 0o755,
    },
  )
  return serve(t, {
    place,
    transport,
    env: { OPENCODE_MCP_BUN: fake, OPENCODE_MCP_LOG: "error", ...env },
  })
}

describe("workers", { concurrency: 8 }, () => {
  for (const transport of TRANSPORTS) {
    test(`${transport}: a crash fails the job with the cause, and the next call is told of its fresh worker`, async (t) => {
      const server = await serve(t, { transport, env: { ...ALLOW_ALL, OPENCODE_MCP_LOG: "error" } })
      const running = server.fails("bash", { command: DETACHED }, /killed by SIGKILL.*not retried/)
      const orphan = await server.place.pid("orphan")
      process.kill(await server.workerPid(), "SIGKILL")
      await running
      await gone(orphan)
      assert.match((await server.ok("bash", { command: "cat ran" })).text, /^once\n.*fresh worker/)
      assert.equal(await server.sh("cat ran"), "once\n")
    })

    test(`${transport}: the deadline ends the job of a blocked worker`, async (t) => {
      const server = await serve(t, {
        transport,
        env: { ...ALLOW_ALL, OPENCODE_MCP_JOB_TIMEOUT_SECONDS: "5" },
      })
      const running = server.fails("bash", { command: DETACHED }, /deadline/)
      const [orphan, worker] = [await server.place.pid("orphan"), await server.workerPid()]
      process.kill(worker, "SIGSTOP")
      await running
      await gone(orphan, worker)
      assert.match((await server.ok("glob", { pattern: "ran" })).text, /fresh worker/)
    })

    test(`${transport}: a worker that exits, garbles or lies fails the call with the cause`, async (t) => {
      for (const [script, words] of [
        ["echo out of luck >&2; exit 7", /exited with status 7: out of luck/],
        ["echo not a frame at all >&3; sleep 600", /garbled/],
        [`${READY}; printf '\\377\\377\\377\\377' >&3; sleep 600`, /garbled/],
        [`${READY}; ${frame({ type: "novel" })}; sleep 600`, /garbled/],
        [`${frame({ type: "ready", version: 99, bun: BUN })}; sleep 600`, /frame version 99/],
        [`${frame({ type: "ready", version: 1, bun: "1.0.0" })}; sleep 600`, /Bun 1\.0\.0/],
        [`${READY}; exec 3>&-; sleep 600`, /closed its channel/],
      ]) {
        const server = await failingWorker(t, transport, script)
        for (const _ of [0, 1]) await server.fails("read", { filePath: "a" }, words)
        await eventually("no process to be left", () => descendants(server.pid).length === 0)
      }
    })

    test(`${transport}: a silent worker is given up on`, async (t) => {
      const server = await failingWorker(t, transport, "sleep 600")
      await server.fails("read", { filePath: "a" }, /silent for 20 s/)
    })

    for (const signal of ["SIGKILL", "SIGTERM"]) {
      test(`${transport}: nothing survives the server's ${signal}`, async (t) => {
        const server = await serve(t, { transport, env: ALLOW_ALL })
        const tmp = (await server.sh("echo $TMPDIR")).trim()
        server.call("bash", { command: DETACHED }).catch(() => {})
        const orphan = await server.place.pid("orphan")
        const all = descendants(server.pid).map(({ pid }) => pid)
        assert.ok(all.includes(orphan))
        process.kill(server.pid, signal)
        await gone(server.pid, ...all)
        // What a killed server leaves on disk, the next start removes.
        if (signal === "SIGKILL") await server.place.run(["serve", server.place.root])
        assert.deepEqual(
          [fs.existsSync(tmp), fs.readdirSync(path.join(server.place.state, "homes"))],
          [false, []],
        )
      })
    }
  }
})

test("an unused worker's rehearsal starts no command and leaves no trace", async (t) => {
  const place = new Place(t, { env: ALLOW_ALL })
  for (const name of ["rg", "bash"]) {
    const real = execFileSync("sh", ["-c", `command -v ${name}`], { encoding: "utf8" }).trim()
    const script = `#!/bin/sh\necho ${name} >> ${place.path("started")}\nexec ${real} "$@"\n`
    place.write(`../spies/bin/${name}`, script, { mode: 0o755 })
  }
  const server = await serve(t, {
    place,
    env: { PATH: `${place.path("../spies/bin")}:${process.env.PATH}` },
  })
  await eventually("the rehearsal's search", () => place.exists("started"))
  // A call ends the rehearsal, which removes its file once its step is over.
  assert.deepEqual((await server.call("opencode_job_list")).jobs, [])
  await eventually("its file to go", async () => {
    return !(await server.ok("read", { filePath: "$TMPDIR" })).text.includes("rehearsal")
  })
  assert.equal(await server.sh("ls -A $TMPDIR"), "opencode\n")
  assert.equal(place.read("started"), "rg\nbash\n")
})
