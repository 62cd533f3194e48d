/**
 * The worker: takes calls from the daemon and runs them. With `catalog FILE`, it describes its
 * tools and exits.
 */
import { writeFileSync } from "node:fs"
import { tmpdir } from "node:os"
import { connect, type Send } from "./channel.ts"
import { corrected } from "./descriptions.ts"
import { HostPolicy } from "./host-policy.ts"
import { describe, FailedWithResult, Job } from "./job.ts"
import { Policy } from "./policy.ts"
import { type Incoming, type Input, type Settings, VERSION } from "./protocol.ts"
import { rehearse } from "./rehearsal.ts"
import { openToolbox, type Toolbox } from "./toolbox.ts"

/** Left alone, Bun keeps the garbage of a burst of calls, which is half of a worker's memory. */
const COLLECT_AFTER_IDLE_MS = 500

let isUnused = true
let collector: Timer | undefined
const jobs = new Map<string, Job>()
let started: { settings: Settings; policy: Policy; toolbox: Promise<Toolbox> } | undefined

function receive(message: Incoming, contents: Uint8Array, send: Send): void {
  if (message.type === "start") {
    if (message.version !== VERSION)
      fail(`The daemon speaks frame version ${message.version}, not ${VERSION}.`)
    const { settings } = message
    const toolbox = openToolbox(settings)
    const policy = new Policy(settings.rules, settings.startersRules, settings.policy === "auto")
    started = { settings, policy, toolbox }
    toolbox.then((tools) => {
      send({ type: "ready", version: VERSION, bun: Bun.version })
      // A failure costs only the gain.
      rehearse(tools, settings, () => isUnused).then(collectLater, () => {})
    }, fail)
  } else if (message.type === "call") {
    if (!started) fail("A call came before the settings.")
    isUnused = false
    const { settings, toolbox } = started
    const host = message.hostRules && new HostPolicy(message.hostRules, settings.root)
    const policy = host ? started.policy.under(host) : started.policy
    const job = new Job(message.job, settings, policy, send, message.secretFiles)
    void run(job, message.tool, message.input, toolbox)
  } else if (message.type === "cancel") {
    jobs.get(message.job)?.cancel()
  } else {
    jobs.get(message.job)?.answer(message.value, message.error, contents)
  }
}

async function run(job: Job, tool: string, input: Input, toolbox: Promise<Toolbox>): Promise<void> {
  jobs.set(job.id, job)
  job.tool = tool
  try {
    const handler = (await toolbox).handlers[tool]
    if (!handler) throw new Error(`The worker has no tool named ${tool}.`)
    job.finish({ result: await handler(input, job) })
  } catch (error) {
    job.finish({
      error: describe(error),
      result: error instanceof FailedWithResult ? error.result : undefined,
    })
  } finally {
    jobs.delete(job.id)
    collectLater()
  }
}

function collectLater(): void {
  clearTimeout(collector)
  collector = setTimeout(() => jobs.size || Bun.gc(true), COLLECT_AFTER_IDLE_MS)
}

async function writeCatalog(file: string): Promise<void> {
  const settings: Settings = {
    root: process.cwd(),
    home: process.cwd(),
    files: { read: [], write: [] },
    private: [],
    secretNames: { certain: "", possible: "", harmless: "" },
    commands: [],
    sandboxed: false,
    network: false,
    policy: "ask",
    rules: [],
    startersRules: {},
    lsp: false,
    formatter: false,
    ripgrep: "",
    ownPorts: [],
    userAgent: "",
    replyBytes: Number.POSITIVE_INFINITY,
    attachmentBytes: 0,
    changeLimits: { files: 0, fileBytes: 0, totalBytes: 0 },
  }
  const tools = await (await openToolbox(settings)).allTools()
  const catalog = tools.map((tool) => {
    const spec = tool.describe()
    // Each thread has a temp folder of its own, so the description of `bash` cannot name one.
    const description = spec.description.replaceAll(`${tmpdir()}/`, () => "$TMPDIR/")
    return corrected({ ...spec, description })
  })
  writeFileSync(file, JSON.stringify(catalog))
  process.exit(0)
}

function fail(error: unknown): never {
  console.error(describe(error))
  process.exit(1)
}

for (const name of Object.keys(process.env))
  if (name.startsWith("BUN_JSC_")) delete process.env[name]

const [mode, file] = process.argv.slice(2)
if (mode === "catalog" && file) {
  writeCatalog(file).catch(fail)
} else {
  // A language server's broken pipe, say, belongs to no job, and must not end all the others.
  process.on("unhandledRejection", console.error).on("uncaughtException", console.error)
  connect(receive).catch(fail)
}
