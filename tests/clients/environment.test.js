// What a server does with the environment that its client gave it.
import assert from "node:assert/strict"
import fs from "node:fs"
import { test } from "node:test"
import { attachedTurn, startDaemon, stopDaemonAfter } from "../daemon/support.js"
import { ALLOW_ALL, binary, Place, packages } from "../support/place.js"
import { serve } from "../support/servers.js"
import { output, post } from "./support.js"

const CANARY = "canary-password-of-an-opencode-server"
const SECRETS = { OPENCODE_SERVER_PASSWORD: CANARY, OPENCODE_API_TOKEN: CANARY }

/** A place with no runtime, whose `npm` notes its environment and fails. */
function offline(t, env) {
  const place = new Place(t, { files: { a: "hello\n" }, env })
  place.write("../bin/npm", `#!/bin/sh\nenv > ${place.base}/npm.env\nexit 1\n`, { mode: 0o755 })
  place.env.PATH = `${place.base}/bin:${place.env.PATH}`
  place.env.OPENCODE_MCP_RUNTIME_DIR = place.folder("runtime")
  return place
}

test("OpenCode's server secrets are never used or passed on", async (t) => {
  const env = { ...ALLOW_ALL, ...SECRETS }
  const assertClean = (text) =>
    assert.deepEqual([/PATH=/.test(text), text.match(CANARY)], [true, null])

  for (const OPENCODE_MCP_SANDBOX of ["on", "off"]) {
    const server = await serve(t, { transport: "http", env: { ...env, OPENCODE_MCP_SANDBOX } })
    assertClean(await server.sh("env"))
    assert.equal((await post(server.url, {}, CANARY)).status, 401)
  }

  const place = new Place(t, { env })
  stopDaemonAfter(place)
  assertClean(await (await attachedTurn(place, place.start(["attach"]))).sh("env"))
  assert.ok(!(await output(place, ["connect", "cursor"])).includes(CANARY))
  for (const name of Object.keys(SECRETS)) {
    const env = { OPENCODE_MCP_ALLOW_ENV: `ONE,${name}` }
    const { code, stderr } = await place.run(["serve", "."], { env })
    assert.deepEqual([code, stderr.includes(`${name}, which never reaches`)], [1, true])
  }

  const daemon = await startDaemon(t)
  const owner = await daemon.claim({ env: { ...SECRETS, PATH: process.env.PATH } })
  assertClean(await (await daemon.begin(owner)).sh("env"))

  const bare = offline(t, env)
  assert.equal((await bare.run(["setup"])).code, 1)
  assertClean(bare.read("../npm.env"))
})

test("after a failed install, the next call tries again", async (t) => {
  const place = offline(t)
  const server = await serve(t, { place })
  await server.fails("read", { filePath: "a" }, /npm pack/)
  fs.rmSync(place.path("../npm.env"))
  await assert.rejects(server.client.listTools(), /npm pack/)
  assert.ok(place.exists("../npm.env"))
  await output(place, ["setup", "--from", packages])
  assert.match((await server.ok("read", { filePath: "a" })).text, /1: hello/)
})

test("a client that ignores SIGCHLD does not cost us our children's statuses", async (t) => {
  const place = new Place(t, { env: ALLOW_ALL })
  const launch = (line) => ["env", "--ignore-signal=CHLD", ...line]
  const server = await serve(t, { place, launch })
  assert.equal((await server.ok("bash", { command: "exit 3" })).result.metadata.exit, 3)
  const [program, ...args] = launch([binary, "doctor"])
  assert.match(await output(place, args, { program }), /^ok +sandbox .*private mounts/m)
})
