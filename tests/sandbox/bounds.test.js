// A runaway is ended. Every one here stops by itself at a few times the small bounds that are set.
import assert from "node:assert/strict"
import fs from "node:fs"
import path from "node:path"
import test from "node:test"
import { ALLOW_ALL, eventually, gone } from "../support/place.js"
import { serve } from "../support/servers.js"
import { atLevel, CORNERS } from "./levels.js"

const env = {
  ...ALLOW_ALL,
  PATH: "/usr/bin:/bin",
  OPENCODE_MCP_MAX_COMMAND_MEMORY_MIB: "48",
  OPENCODE_MCP_MAX_COMMAND_PROCESSES: "20",
}
const MEMORY = /more than 48 MiB of memory.*OPENCODE_MCP_MAX_COMMAND_MEMORY_MIB/
const PROCESSES = /more than 20 processes.*OPENCODE_MCP_MAX_COMMAND_PROCESSES/
const python = (code) => `python3 -c 'import mmap, os, threading, time\n${code}'`
const holding = (size) => python(`held = b"a" * (${size} << 20); time.sleep(60)`)
const CROWD = "for n in $(seq 40); do setsid sleep 60 & echo $! >> pids; done; wait"

async function assertEnded(server, command, reason) {
  const job = await server.ok("bash", { command })
  assert.match(job.text, reason)
  assert.notEqual(job.result.metadata.exit, 0)
  assert.equal(await server.sh("echo next"), "next\n")
}

for (const level of CORNERS) {
  test(`runaways, with ${level.name}`, async (t) => {
    const { place, launch } = atLevel(t, level, { env })
    const server = await serve(t, { place, launch })
    await assertEnded(server, holding(90), MEMORY)
    await assertEnded(server, `for n in 1 2 3; do ${holding(25)} & done; wait`, MEMORY)
    await assertEnded(server, CROWD, PROCESSES)
    await gone(...place.read("pids").trim().split("\n"))
    const threads = "for n in range(40): threading.Thread(target=time.sleep, args=[60]).start()"
    await assertEnded(server, python(threads), PROCESSES)

    // Neither address space that is only reserved, nor a page that forks share, counts again.
    const modest = `room = mmap.mmap(-1, 1 << 30); held = b"a" * (20 << 20)
os.fork(); os.fork(); time.sleep(0.3)`
    assert.equal(await server.sh(`${python(modest)} && echo done`), "done\n")

    const started = await server.ok("opencode_process_start", { command: holding(90) })
    const { process_id } = started.result.metadata
    await eventually("the reason", async () => {
      const job = await server.call("opencode_process_io", { process_id, wait_seconds: 5 })
      return MEMORY.test(job.text)
    })
  })
}

/** This process's own cgroup of version 1, if it may make another beneath that. */
function ownCgroup(controller) {
  const table = fs.readFileSync("/proc/self/cgroup", "utf8")
  const own = new RegExp(`^\\d+:${controller}:(.*)$`, "m").exec(table)?.[1]
  const folder = own && path.join("/sys/fs/cgroup", controller, own)
  try {
    fs.accessSync(folder, fs.constants.W_OK)
    return folder
  } catch {
    return undefined
  }
}

function removeCgroup(folder) {
  for (const entry of fs.readdirSync(folder, { withFileTypes: true })) {
    if (entry.isDirectory()) removeCgroup(path.join(folder, entry.name))
  }
  fs.rmdirSync(folder)
}

const parents = ["memory", "pids"].map(ownCgroup)
const skip =
  !(process.getuid() === 0 && parents.every(Boolean)) && "needs root, and cgroups of version 1"

test("the kernel holds a command to its bounds in a delegated cgroup", { skip }, async (t) => {
  const { place, launch, user } = atLevel(t, CORNERS[0], { env })
  const folders = parents.map((parent) => path.join(parent, path.basename(place.base)))
  const uid = Number(user("id -u"))
  for (const folder of folders) {
    fs.mkdirSync(folder)
    fs.chownSync(folder, uid, -1)
    place.defer(() =>
      eventually("an empty cgroup", () => {
        try {
          removeCgroup(folder)
          return true
        } catch {
          return false
        }
      }),
    )
  }
  const join = folders.map((folder) => `echo $$ > ${folder}/cgroup.procs`).join(" && ")
  const delegated = (line) => ["sh", "-c", `${join} && exec "$@"`, "sh", ...launch(line)]
  const server = await serve(t, { place, launch: delegated })
  assert.match(await server.sh("cat /proc/self/cgroup"), /:memory:.*\/notioncode-\d+$/m)
  await assertEnded(server, python('held = b"a" * (90 << 20); open("reached", "w")'), MEMORY)
  await assertEnded(server, CROWD, PROCESSES)
  assert.equal(place.exists("reached"), false)
  assert.ok(place.read("pids").trim().split("\n").length <= 20)
})
