// Drives a released binary as a user would, and saves what it stored as a fixture:
//
//   NOTIONCODE_TEST_BINARY=RELEASE node tests/released/make.js
//
// `target/test-runtime` must have been set up by that binary. The fixture of 0.1.0 came from
// commit 76310fe. Never make a fixture again with later code: it stands for what users have.
import assert from "node:assert/strict"
import fs from "node:fs"
import { within } from "../bench/scope.js"
import { Owner, setUp, stopDaemon } from "../chat/setting.js"
import { App, REDIRECT } from "../clients/support.js"
import { startDaemon } from "../daemon/support.js"
import { eventually } from "../support/place.js"
import { patch } from "../support/servers.js"
import { PUBLIC_URL, ROOT, save } from "./fixture.js"

const CONFIG = `# Written by hand.
public_url = "${PUBLIC_URL}"
oauth = true
host = "127.0.0.1"
port = 8787
approver = "client"
sandbox = "on"
network = "on"
log = "warn"
allow_read = ["~/library"]
allow_write = ["~/output"]
allow_env = ["SHOP_COLOUR"]
lsp = false
formatter = false
notion_default_model = "GPT-5.6 Sol"
notion_arrival_seconds = 30
notion_enable_computer = false
wait_max_seconds = 40
job_timeout_seconds = 300
max_jobs = 32
max_concurrent = 4
max_running_jobs = 16
reply_bytes = 32768
attachment_bytes = 1048576
request_bytes = 65536
max_threads = 8
max_spares = 0
max_environments = 16
max_owners = 16
lease_seconds = 600
worker_idle_seconds = 60
thread_idle_seconds = 600
max_events = 512
max_event_bytes = 1048576

[permissions]
edit = "ask"

[permissions.bash]
"*" = "allow"
"touch *" = "deny"
"touch allowed" = "allow"
"mkdir *" = "ask"
`

function makeProject(place) {
  place.write("README.md", "# Shop\n")
  place.write("src/main.js", "const price = 1\nexport { price }\n")
  place.write("src/legacy.txt", Buffer.from("caf\xe9\r\n", "latin1"), { mode: 0o600 })
  place.write("bin/run", "#!/bin/sh\n", { mode: 0o755 })
  fs.symlinkSync("src/main.js", place.path("entry"))
  place.write("assets/build", "#!/bin/sh\necho built\n", { mode: 0o750 })
  place.write("assets/deep/語 key", Buffer.from([0, 255, 10]), { mode: 0o600 })
  fs.mkdirSync(place.path("assets/empty"), { mode: 0o700 })
  fs.symlinkSync("deep/語 key", place.path("assets/link"))
}

/** Gives the ids of the jobs, by what they did. The last one is left waiting for permission. */
async function work(daemon, run) {
  const owner = await daemon.claim({ env_id: "shop" })
  const first = await daemon.begin(owner, "main", "first")
  const approved = async (turn, tool, input) => turn.reply(await turn.asks(tool, input, "edit"))
  const oldest = await approved(first, "write", { filePath: "oldest.txt", content: "oldest\n" })
  await first.end()

  const tools = await daemon.begin(owner, "main", "tools")
  const price = { filePath: "src/main.js", oldString: "= 1", newString: "= 2" }
  const edit = await approved(tools, "edit", price)
  const changes = patch(
    "*** Add File: docs/guide.md",
    "+A guide",
    "*** Delete File: src/legacy.txt",
    "*** Delete File: entry",
    "*** Update File: bin/run",
    "*** Move to: bin/start",
  )
  const patched = await tools.asks("apply_patch", changes, "edit")
  await run(["approve", patched.permission.id])
  await tools.settled(patched)
  const notes = await approved(tools, "write", { filePath: "notes.txt", content: "notes\n" })
  const undo = JSON.parse(await run(["undo", "--json"]))
  await tools.end()

  const clean = await daemon.begin(owner, "main", "clean")
  const removal = await clean.ok("bash", { command: "rm -r assets" })
  await clean.end()

  const last = await daemon.begin(owner, "main", "last")
  const overwrite = await last.ok("bash", { command: "echo changed > README.md" })
  const displaced = await last.ok("bash", { command: "echo displaced > opencode.json" })
  const denied = await last.fails("bash", { command: "touch no" }, /denied/)
  const waiting = await last.asks("bash", { command: "mkdir never" }, "bash")
  await run(["log"])
  const commands = { removal, overwrite, displaced, denied, waiting }
  const jobs = { oldest, edit, patched, notes, undo, ...commands }
  return Object.fromEntries(Object.entries(jobs).map(([name, job]) => [name, job.job_id]))
}

/** One client that registered itself, and a read-only one that the owner registered. */
async function signIn(daemon, run) {
  const server = { url: daemon.mcp_url, place: daemon.place }
  const register = ["oauth", "register", "Reader", "--redirect-uri", REDIRECT, "--read-only"]
  const { clientId, clientSecret } = JSON.parse(await run(register))
  const apps = {
    editor: await App.register(server, { client_name: "Editor" }),
    reader: new App(server, { client_id: clientId, client_secret: clientSecret }),
  }
  const clients = {}
  for (const [name, app] of Object.entries(apps)) {
    const { access_token, refresh_token } = await app.signIn({ resource: PUBLIC_URL })
    clients[name] = { identity: app.identity, access_token, refresh_token }
  }
  return clients
}

/** One session that is settled, and one whose turn was running when the daemon was killed. */
async function chat(setting) {
  const { place, notion } = setting
  const owner = await Owner.start(setting)
  const usage = { inputTokens: 900, outputTokens: 20, maxInputTokens: 12_345 }
  notion.script({ steps: [{ text: "Hello there" }, { usage }] })
  await owner.say("settled", "Hello", { message_id: "greeting" })
  notion.script({ steps: [{ wait: "killed" }, { text: "A late answer" }] })
  const lost = assert.rejects(owner.say("cut", "Take your time", { message_id: "lost" }))
  await eventually("the second turn", () => notion.turns[1])
  await stopDaemon(place, "SIGKILL")
  await lost
  notion.open("killed")
  const { thread, thread_message } = notion.records
  await eventually("its end", () => !thread[notion.turns[1].conversation].current_inference_id)
  const { conversation, text } = notion.turns[0]
  const thread_id = /^thread_id: (.*)/m.exec(text)[1]
  return { conversation, thread_id, records: { thread, thread_message } }
}

await within(async (scope) => {
  const setting = await setUp(scope)
  const { place, run } = setting
  fs.mkdirSync(ROOT)
  place.defer(() => fs.rmSync(ROOT, { recursive: true }))
  place.root = ROOT
  makeProject(place)
  place.write(`${place.config}/config.toml`, CONFIG)
  place.write(`${place.home}/library/book`, "a book\n")
  place.folder(`${place.home}/output`)

  const daemon = await startDaemon(scope, { place, env: { OPENCODE_NOTION_MCP_URL: undefined } })
  const clients = await signIn(daemon, run)
  const jobs = await work(daemon, run)
  await stopDaemon(place, "SIGKILL")
  const session = await chat(setting)
  // A server that starts clears away what the killed ones left of their private folders.
  await run(["serve", ROOT])
  const version = (await run(["--version"])).trim().split(" ")[1]
  await save(place, version, { bearer: place.token(), clients, jobs, session })
})
