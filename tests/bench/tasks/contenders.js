// How each contender does a round in as few calls as its tools allow.

import { ALLOW_ALL, binary } from "../../support/place.js"
import { Client } from "../client.js"
import { launch } from "../launch.js"
import { baseline } from "../options.js"
import { codingTools, desktopCommander } from "../peers.js"
import { baselineRuntime } from "../pins.js"
import { Pipe } from "../wire.js"

const COMMAND_MS = 30_000
const LOOK_AROUND = "git status --short --branch && ls"
const REPLACE = `const [file, before, after] = process.argv.slice(1), fs = require("fs")
fs.writeFileSync(file, fs.readFileSync(file, "utf8").replace(before, () => after))`

const quote = (text) => `'${text.replaceAll("'", "'\\''")}'`
const isLook = ({ kind }) => kind === "read" || kind === "search"
const isChange = ({ kind }) => kind === "edit" || kind === "create"

const AS_COMMAND = {
  orient: () => `cat AGENTS.md && ${LOOK_AROUND}`,
  search: ({ pattern, folder }) => `grep -rnIE ${quote(pattern)} ${folder}`,
  read: ({ file, first, count }) =>
    count ? `sed -n ${first},${first + count - 1}p ${file}` : `cat ${file}`,
  edit: ({ file, before, after }) =>
    `node -e ${[REPLACE, file, before, after].map(quote).join(" ")}`,
  create: ({ file, content }) => `printf %s ${quote(content)} >${file}`,
  run: ({ command }) => command,
}

/** As a tool of ours: `[name, arguments]`. */
const AS_TOOL = {
  orient: () => ["bash", { command: LOOK_AROUND }],
  search: ({ pattern, folder }) => ["grep", { pattern, path: folder }],
  read: ({ file, first, count }) => ["read", { filePath: file, offset: first, limit: count }],
  edit: ({ file, before, after }) => [
    "edit",
    { filePath: file, oldString: before, newString: after },
  ],
  create: ({ file, content }) => ["write", { filePath: file, content }],
  run: ({ command }) => ["bash", { command }],
}

const WITH_BRIEF = { ...AS_TOOL, orient: () => ["opencode_project_open", {}] }

const chain = (actions) => actions.map((action) => AS_COMMAND[action.kind](action)).join(" && ")

/** The changes of a round, which always come first, and the rest. */
function split(actions) {
  return [actions.filter(isChange), actions.filter((action) => !isChange(action))]
}

function asPatch(changes) {
  const marked = (mark, text) => text.split("\n").map((line) => mark + line)
  const hunk = ({ before, after }) => ["@@", ...marked("-", before), ...marked("+", after)]
  const sections = [...Map.groupBy(changes, ({ file }) => file)].flatMap(([file, own]) =>
    own[0].kind === "create"
      ? [`*** Add File: ${file}`, ...marked("+", own[0].content.trimEnd())]
      : [`*** Update File: ${file}`, ...own.flatMap(hunk)],
  )
  return ["*** Begin Patch", ...sections, "*** End Patch"].join("\n")
}

function serve(scope, place, program, env) {
  return Client.connect(new Pipe(launch(scope, place, [program, "serve", place.root], env)))
}

async function asBatch(agent, actions, asTool = AS_TOOL) {
  const tools = actions.map((action) => asTool[action.kind](action))
  const calls = tools.map(([tool, input]) => ({ tool, arguments: input }))
  const onlyReads = tools.every(([tool]) =>
    ["opencode_project_open", "read", "grep"].includes(tool),
  )
  if (tools.length === 1) await agent.call(...tools[0])
  else await agent.call(onlyReads ? "opencode_batch_read" : "opencode_batch", { calls })
}

export const current = {
  name: "notioncode",
  // What a chat client gets when it is set up from `connect`.
  connect: (scope, place) =>
    serve(scope, place, binary, { OPENCODE_MCP_POLICY: "auto", OPENCODE_MCP_REPLIES: "text" }),
  // Its instructions say to ask for the brief first.
  perform: (agent, actions) => asBatch(agent, actions, WITH_BRIEF),
}

/** The project's instructions then come with the first result. */
export const currentUnbriefed = { ...current, name: "notioncode, no brief", perform: asBatch }

/** With `asks`, a change or a command costs a second call, which approves it. */
function earlierRelease(name, asks) {
  async function approved(agent, tool, input) {
    let job = await agent.call(tool, input)
    while (job.permission) {
      const answer = { job_id: job.job_id, permission_id: job.permission.id, reply: "once" }
      job = await agent.call("opencode_permission_reply", answer)
    }
  }
  const env = { OPENCODE_MCP_RUNTIME_DIR: baselineRuntime, ...(!asks && ALLOW_ALL) }
  return {
    name,
    connect: (scope, place) => serve(scope, place, baseline, env),
    async perform(agent, actions) {
      const [changes, rest] = split(actions)
      if (changes.length) await approved(agent, "apply_patch", { patchText: asPatch(changes) })
      if (rest.every(isLook) && rest.length <= (asks ? 2 : 1)) {
        for (const action of rest) await agent.call(...AS_TOOL[action.kind](action))
      } else await approved(agent, "bash", { command: chain(rest) })
    },
  }
}

export const earlier = earlierRelease("Earlier release", true)
export const earlierAllowed = earlierRelease("Earlier release, all allowed", false)

const codingToolsPeer = {
  name: "coding-tools-mcp",
  async connect(scope, place) {
    return (await codingTools.start(scope, place, place.root, ["--permission-mode=trusted"])).client
  },
  // Its instructions hold the project's own, and forbid changing files by a command.
  async perform(agent, actions) {
    const [changes, rest] = split(actions)
    if (changes.length) await agent.call("apply_patch", { patch: asPatch(changes) })
    const cmd = chain(rest).replace(AS_COMMAND.orient(), LOOK_AROUND)
    await agent.call("exec_command", { cmd, yield_time_ms: COMMAND_MS })
  },
}

function inDesktopCommandersShell(agent, actions) {
  const command = `cd ${agent.place.root} && ${chain(actions)}`
  return agent.call("start_process", { command, timeout_ms: COMMAND_MS })
}

const desktopCommanderPeer = {
  name: "Desktop Commander",
  connect: async (scope, place) => (await desktopCommander.start(scope, place, place.root)).client,
  async perform(agent, actions) {
    const [changes, rest] = split(actions)
    for (const { file, before, after, content } of changes) {
      const path = agent.place.path(file)
      if (content) await agent.call("write_file", { path, content })
      else
        await agent.call("edit_block", { file_path: path, old_string: before, new_string: after })
    }
    await inDesktopCommandersShell(agent, rest)
  },
}

export const PEERS = [
  codingToolsPeer,
  desktopCommanderPeer,
  {
    ...desktopCommanderPeer,
    name: "Desktop Commander, editing by shell",
    perform: inDesktopCommandersShell,
  },
]
