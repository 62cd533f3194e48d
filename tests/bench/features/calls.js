// What a model calls: batches, the brief, and commands that use the network.
import assert from "node:assert/strict"
import { execFile } from "node:child_process"
import { once } from "node:events"
import http from "node:http"
import { promisify } from "node:util"
import { Place } from "../../support/place.js"
import { KIB, TextFile } from "../inputs.js"
import { expectIn } from "../jobs.js"
import { number } from "../markdown.js"
import { scaled } from "../options.js"
import { OURS } from "../ours.js"
import { quiet } from "../processes.js"
import { timed } from "../samples.js"

const BATCH_SIZES = [3, 32]
const CONNECTION_COUNTS = [10, scaled(500, 50)]
const CHANGED_FILES = 3

/** Each row's ways take turns on one project, which has a server for each interface. */
export async function* callRows(scope, { place, names }, size) {
  const site = await website(scope)
  const env = { OPENCODE_MCP_ALLOW_HOSTS: site }
  const interfaces = []
  for (const { name, start } of OURS) {
    const { child, open } = await start(scope, new Place(scope), place.root, env)
    const tools = await open()
    await tools.shell("true")
    await quiet(child.pid)
    interfaces.push([name, tools])
  }
  const throughEach = (job) => interfaces.map(([name, tools]) => [name, () => job(tools)])
  const [[, first]] = interfaces
  const row = (work, against, job, reference) => ({
    work,
    against,
    ways: [["Reference", reference], ...throughEach(job)],
  })

  const changed = names.slice(0, CHANGED_FILES)
  for (const name of changed) place.write(name, "// Changed.\n", { flag: "a" })
  const namesChanges = (reply) => expectIn(reply, ...changed)
  yield row(
    `The brief, ${number(names.length)} files`,
    "`git status`",
    (tools) => timed(() => tools.call("opencode_project_open", {}), namesChanges),
    () => timed(() => outside(place, "git --no-optional-locks status --short"), namesChanges),
  )

  const fileOf = (_, index) => new TextFile(place, `batch/file${index}.js`, KIB)
  const files = Array.from({ length: BATCH_SIZES[size] }, fileOf)
  for (const [kind, job] of Object.entries({ reads, edits })) {
    yield row(
      `A batch of ${files.length} ${kind}`,
      "One by one, on stdio",
      (tools) => job(files, (tool, calls) => tools.call(tool, { calls })),
      () => job(files, (_, calls) => oneByOne(first, calls)),
    )
  }

  const count = CONNECTION_COUNTS[size]
  const isAnswered = ({ text }) => assert.equal(text.trim(), ".".repeat(count))
  const curl = (exceptions) => `curl -sS --noproxy '${exceptions}' '${site}/[1-${count}]'`
  for (const [route, exceptions] of Object.entries({ "by address": "*", "by the proxy": "" })) {
    yield row(
      `${count} connections ${route}`,
      "`curl` outside",
      (tools) => timed(() => tools.shell(curl(exceptions)), isAnswered),
      () => timed(() => outside(place, curl("*")), isAnswered),
    )
  }
}

/** `{text}`, from a command that must succeed. */
export async function outside(place, command) {
  const options = { cwd: place.root, env: place.env, maxBuffer: Number.POSITIVE_INFINITY }
  const { stdout } = await promisify(execFile)("bash", ["-c", command], options)
  return { text: stdout }
}

/** The address of a server that sends a dot on each connection, and closes it. */
export async function website(scope) {
  const site = http.createServer((_, response) => {
    response.writeHead(200, { connection: "close" }).end(".")
  })
  await once(site.listen(0, "127.0.0.1"), "listening")
  scope.after(() => site.close())
  return `127.0.0.1:${site.address().port}`
}

async function oneByOne(tools, calls) {
  let text = ""
  for (const call of calls) text += (await tools.call(call.tool, call.arguments)).text
  return { text }
}

function reads(files, send) {
  const calls = files.map((file) => ({ tool: "read", arguments: { filePath: file.path } }))
  return timed(
    () => send("opencode_batch_read", calls),
    (reply) => expectIn(reply, ...files.map((file) => file.lines[0])),
  )
}

function edits(files, send) {
  const calls = files.map((file) => {
    const [oldString, newString] = file.revise()
    return { tool: "edit", arguments: { filePath: file.path, oldString, newString } }
  })
  return timed(
    () => send("opencode_batch", calls),
    () => files.map((file) => file.checkOnDisk()),
  )
}
