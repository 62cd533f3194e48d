// A secret file needs a person, and its values are masked in all that leaves.
import assert from "node:assert/strict"
import fs from "node:fs"
import test from "node:test"
import { readUntil, startDaemon } from "../daemon/support.js"
import { must } from "../history/support.js"
import { git } from "../sandbox/levels.js"
import { ALLOW_ALL, eventually, Place, UNTIL_GO } from "../support/place.js"
import { patch, serve } from "../support/servers.js"

const VALUE = "canary-7f3a9c1e5b2d4086"
const FILES = { ".env": `API_KEY=${VALUE}\nPORT=3000\nNODE_ENV=development\n` }
const MASKED = "[secret:API_KEY]"

const open = (t, { files, env } = {}) =>
  serve(t, { files: { ...FILES, ...files }, env: { ...ALLOW_ALL, ...env } })
const isClean = (value) => assert.doesNotMatch(JSON.stringify(value), /canary/)
const rules = (read) => ({ OPENCODE_MCP_PERMISSIONS: JSON.stringify({ "*": "allow", read }) })

test("a secret file needs a person under any name, whatever a wildcard allows", async (t) => {
  const files = {
    "a/b/.env.local": "TOKEN=canary-1\n",
    ".envrc": "export TOKEN=canary-2\n",
    ".npmrc": "//registry.test/:_authToken=canary-3\n",
    "tls.pem": "-----BEGIN PRIVATE KEY-----\ncanaryMIIEvQIBADAN\n-----END PRIVATE KEY-----\n",
    "node_modules/x/.env": "TOKEN=canary-4\n",
  }
  const plain = {
    ".env.example": "API_KEY=\n",
    "a/.npmrc": "fund=false\n",
    "ca.pem": "-----BEGIN CERTIFICATE-----\nMIIEvQ1BA9DA7NBgk\n-----END CERTIFICATE-----\n",
  }
  const server = await open(t, { files: { ...files, ...plain }, env: rules("allow") })
  const { place } = server
  fs.symlinkSync(".env", place.path("soft.txt"))
  fs.linkSync(place.path(".env"), place.path("hard.txt"))
  for (const filePath of [".env", "soft.txt", "hard.txt", ...Object.keys(files)]) {
    const job = await server.asks("read", { filePath }, "read")
    assert.match((await server.reply(job)).text, /Only the user can answer/)
    isClean([job, await server.reply(job, "reject")])
  }
  for (const filePath of Object.keys(plain)) await server.ok("read", { filePath })
  const found = await server.ok("grep", { pattern: "canary" })
  isClean(found.result.output)
  assert.equal(found.text, (await server.ok("grep", { pattern: "nowhere" })).text)

  const job = await server.asks("read", { filePath: "hard.txt" }, "read")
  await must(place, "approve", job.permission.id)
  assert.match((await server.settled(job)).text, new RegExp(VALUE))
})

test("the operator's own read rules keep their meaning", async (t) => {
  const server = await open(t, {
    files: { ".envrc": "TOKEN=canary-1\n" },
    env: rules({ "*.env": "allow", "*.txt": "allow", ".envrc": "deny" }),
  })
  assert.match((await server.ok("read", { filePath: ".env" })).text, new RegExp(VALUE))
  await server.fails("read", { filePath: ".envrc" }, /denied by the rule/)
  fs.linkSync(server.place.path(".env"), server.place.path("hard.txt"))
  await server.asks("read", { filePath: "hard.txt" }, "read")
})

test("programs use the file, and its values are masked in every result", async (t) => {
  const server = await open(t, { files: { "long.txt": `${"x".repeat(1985)}${VALUE}\n` } })
  const shown = await server.sh("cat .env")
  assert.equal(shown, `API_KEY=${MASKED}\nPORT=3000\nNODE_ENV=development\n`)
  await server.sh('. ./.env; echo "key $API_KEY" > used.txt')
  assert.equal(server.place.read("used.txt"), `key ${VALUE}\n`)
  const flood = await server.ok("bash", { command: "cat used.txt; seq 100000" })
  for (const [tool, input] of [
    ["read", { filePath: "used.txt" }],
    ["read", { filePath: "long.txt" }],
    ["read", { filePath: flood.result.metadata.outputPath, limit: 2 }],
    ["grep", { pattern: "^key" }],
    ["edit", { filePath: "used.txt", oldString: "key ", newString: "the key " }],
  ]) {
    const job = await server.ok(tool, input)
    isClean(job)
    assert.ok(JSON.stringify(job).includes(MASKED), job.text)
  }
  isClean(await server.ok("bash", { command: '. ./.env; sh -c "sleep 600; : $API_KEY" &' }))
  isClean(await server.call("opencode_job_list"))
})

test("values follow the file as it is made, changed, copied, moved and removed", async (t) => {
  const server = await open(t)
  const { place } = server
  await server.sh("cp .env copy.txt; mv .env moved.txt")
  await server.asks("read", { filePath: "moved.txt" }, "read")
  await server.sh("rm moved.txt")
  assert.ok((await server.sh("cat copy.txt")).includes(MASKED))
  for (const value of ["canary-first-1", "canary-again-2"]) {
    place.write("new/deep/.env", `TOKEN=${value}\n`)
    assert.equal(await server.sh("cut -d= -f2 new/deep/.env"), "[secret:TOKEN]\n")
  }
  fs.renameSync(place.root, `${place.root}.old`)
  place.write("sub/.env", "TOKEN=canary-cloned-3\n")
  assert.equal(await server.sh("cut -d= -f2 sub/.env"), "[secret:TOKEN]\n")
})

test("a value that is split across reads is masked, in progress and in a process", async (t) => {
  const server = await open(t, { env: { OPENCODE_MCP_WAIT_MAX_SECONDS: "1" } })
  const command = `head -c 16 .env; ${UNTIL_GO}; tail -c +17 .env`
  const job = await server.call("bash", { command })
  const poll = () => server.call("opencode_job_result", { job_id: job.job_id, wait_seconds: 0 })
  assert.equal(
    await eventually("progress", async () => (await poll()).progress?.output),
    "API_KEY=",
  )
  const started = await server.settled(await server.call("opencode_process_start", { command }))
  const { process_id } = started.result
  const first = await readUntil(server, process_id, /API_KEY=/)
  server.place.write("go", "")
  const { output } = await readUntil(server, process_id, /development/, first)
  assert.equal(output, FILES[".env"].replace(VALUE, MASKED))
})

test("a placeholder is never written or run", async (t) => {
  const text = `key = "${VALUE}"\nport = 1\n`
  const server = await open(t, { files: { "a.toml": text } })
  const filePath = "a.toml"
  for (const [tool, input] of [
    ["write", { filePath, content: `key = "${MASKED}"\n` }],
    ["edit", { filePath, oldString: "port = 1", newString: MASKED }],
    ["apply_patch", patch("*** Add File: b", `+${MASKED}`)],
    ["bash", { command: `echo 'API_KEY=${MASKED}' > .env` }],
    ["opencode_process_start", { command: `echo '${MASKED}' > a.toml` }],
    ["opencode_unsandboxed", { command: `echo '${MASKED}' > a.toml`, reason: "To write" }],
  ]) {
    await server.fails(tool, input, /only stands for a secret value/)
  }
  await server.ok("edit", { filePath, oldString: "port = 1", newString: "port = 2" })
  assert.equal(server.place.read(filePath), text.replace("port = 1", "port = 2"))
  assert.equal(server.place.read(".env"), FILES[".env"])
  await server.ok("write", { filePath: "notes.md", content: "It shows as [secret:NAME].\n" })
})

test("the repository's secrets are masked in a subfolder, and so are passed variables", async (t) => {
  const env = {
    ...ALLOW_ALL,
    OPENCODE_MCP_ALLOW_ENV: "DATABASE_URL",
    DATABASE_URL: "postgres://app:canary-pw@db/app",
  }
  const place = new Place(t, { env, files: { ...FILES, "app/copy.txt": VALUE } })
  git(place.root, "init", "-q")
  const server = await serve(t, { place, root: place.path("app") })
  assert.equal(await server.sh("cat copy.txt"), MASKED)
  assert.equal(
    await server.sh("echo $DATABASE_URL"),
    "postgres://app:[secret:DATABASE_URL]@db/app\n",
  )
})

test("a variable that the user grants is masked, also in a diff", async (t) => {
  const server = await serve(t, { env: ALLOW_ALL })
  const { place } = server
  await place.run(["allow", "env", "API_KEY"], { env: { API_KEY: VALUE } })
  assert.equal(await server.sh("echo $API_KEY | tee a.txt"), `${MASKED}\n`)
  assert.ok((await must(place, "diff")).includes(`+${MASKED}`))
})

test("requests, events, the log and diffs are masked", async (t) => {
  const daemon = await startDaemon(t, { files: { ...FILES, "a.txt": `${VALUE}\nold\n` } })
  const { place } = daemon
  const owner = await daemon.claim({ permissions: { bash: "allow" } })
  const turn = await daemon.begin(owner)
  const read = await turn.asks("read", { filePath: ".env" }, "read")
  await must(place, "approve", read.permission.id)
  await turn.settled(read)
  const edit = { filePath: "a.txt", oldString: "old", newString: "new" }
  const asked = await turn.asks("edit", edit, "edit")
  const command = `echo ${VALUE} > b.txt; echo TOKEN=canary-2 > .env; cat .env`
  const seen = [asked, await turn.reply(asked), await turn.ok("bash", { command })]
  seen.push(await daemon.must("events", { owner_id: owner.owner_id }))
  seen.push(await must(place, "log"), await must(place, "diff"))
  seen.push(await must(place, "log", seen[2].job_id))
  for (const shown of seen) {
    assert.match(JSON.stringify(shown), /\[secret:/)
    assert.doesNotMatch(JSON.stringify(shown), new RegExp(VALUE))
  }
  isClean(seen.slice(-2).map((text) => text.slice(text.indexOf("@@"))))
})

test("the values of a file that a job moved stay masked in the next server", async (t) => {
  const first = await open(t)
  await first.sh("mv .env old.txt")
  await must(first.place, "log")
  await first.client.close()
  const next = await serve(t, { place: first.place })
  assert.equal(await next.sh("cat old.txt"), FILES[".env"].replace(VALUE, MASKED))
})

test("a diff shows no value that a secret file once held", async (t) => {
  const key = (number) => `API_KEY=canary-${number}f3a9c1e5b2d4086\n`
  const plain = "BUILD_KEY=public-0f3a9c1e5b2d4086\n"
  const files = { "a b/.env": key(1), "é/.env.local": key(2), ".env": key(3), "z.txt": plain }
  const place = new Place(t, { files, env: ALLOW_ALL })
  git(place.root, "init", "-q")
  git(place.root, "add", ".")
  git(place.root, "commit", "-qm", "Add")
  git(place.root, "rm", "-rq", "a b", "é")
  git(place.root, "commit", "-qm", "Remove")
  place.write(".env", key(4))
  const server = await serve(t, { place })
  isClean(await server.ok("bash", { command: "git diff --no-prefix --color" }))
  const log = await server.ok("bash", { command: "git log -p" })
  isClean(log)
  assert.ok(log.text.includes(`-API_KEY=${MASKED}`) && log.text.includes(`+${plain}`), log.text)
})
