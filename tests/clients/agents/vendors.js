// Claude Code, Codex and Gemini CLI. `start` takes what `connect` printed, begins a turn, and
// returns `{child, interrupt}`. The first two run as an editor drives them, since they then live on
// after an interrupt.
import assert from "node:assert/strict"
import path from "node:path"
import { eventually, programs } from "../../support/place.js"
import { anthropic, google, openai, openaiWithCode } from "./dialects.js"

const PROMPT = "Work on the project."
const KEY = "not-a-real-key"

function send(child, message) {
  child.stdin.write(`${JSON.stringify(message)}\n`)
}

/** A JSON-RPC request on the child's standard streams, where the method serves as the id. */
async function request(child, method, params) {
  send(child, { jsonrpc: "2.0", id: method, method, params })
  const answered = () => {
    assert.equal(child.exitCode, null, child.output.stderr)
    const lines = child.output.stdout.split("\n").slice(0, -1)
    const messages = lines.filter((line) => line.startsWith("{")).map((line) => JSON.parse(line))
    return messages.find(({ id }) => id === method)
  }
  const { result, error } = await eventually(`an answer to ${method}`, answered, 180)
  assert.ifError(error)
  return result
}

const claude = {
  title: "Claude Code",
  name: "claude",
  dialect: anthropic,
  async start(place, configuration, modelUrl, env) {
    place.write(".mcp.json", configuration)
    const settings = {
      enabledMcpjsonServers: ["notioncode"],
      permissions: { allow: ["mcp__notioncode"] },
    }
    place.write(path.join(place.home, ".claude/settings.json"), JSON.stringify(settings))
    const streams = ["--input-format=stream-json", "--output-format=stream-json", "--verbose"]
    const child = place.start(["--print", "--permission-mode=default", ...streams], {
      // The package's own `claude` is a placeholder until its install script has run.
      program: path.join(programs, "../@anthropic-ai/claude-code-linux-x64/claude"),
      env: {
        ...env,
        ANTHROPIC_BASE_URL: modelUrl,
        ANTHROPIC_API_KEY: KEY,
        ENABLE_TOOL_SEARCH: "false",
        CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC: "1",
      },
    })
    send(child, { type: "user", message: { role: "user", content: PROMPT } })
    const stop = { type: "control_request", request_id: "1", request: { subtype: "interrupt" } }
    return { child, interrupt: () => send(child, stop) }
  },
}

const codex = (model, dialect) => ({
  title: `Codex with ${model}`,
  name: "codex",
  dialect,
  async start(place, configuration, modelUrl, env) {
    const settings = `model = "${model}"
model_provider = "mock"
analytics.enabled = false
[model_providers.mock]
name = "mock"
base_url = "${modelUrl}/v1"
wire_api = "responses"
`
    place.write(path.join(place.home, ".codex/config.toml"), settings + configuration)
    const allow = 'mcp_servers.notioncode.default_tools_approval_mode="approve"'
    const program = path.join(programs, "codex")
    const child = place.start(["app-server", "--config", allow], { program, env })
    await request(child, "initialize", { clientInfo: { name: "notioncode-tests", version: "0" } })
    const { thread } = await request(child, "thread/start", { cwd: place.root })
    const input = [{ type: "text", text: PROMPT }]
    const { turn } = await request(child, "turn/start", { threadId: thread.id, input })
    const ids = { threadId: thread.id, turnId: turn.id }
    return { child, interrupt: () => request(child, "turn/interrupt", ids) }
  },
})

const gemini = {
  title: "Gemini CLI",
  name: "gemini",
  /** It never tells a server that a call was interrupted. On stdio, its exit does. */
  keepsCancelToItself: true,
  dialect: google,
  async start(place, configuration, modelUrl, env) {
    const { notioncode } = JSON.parse(configuration).mcpServers
    const mcpServers = { notioncode: { ...notioncode, trust: true } }
    place.write(".gemini/settings.json", JSON.stringify({ mcpServers }))
    const settings = {
      security: { auth: { selectedType: "gemini-api-key" } },
      privacy: { usageStatisticsEnabled: false },
    }
    place.write(path.join(place.home, ".gemini/settings.json"), JSON.stringify(settings))
    const trusted = JSON.stringify({ [place.root]: "TRUST_FOLDER" })
    place.write(path.join(place.home, ".gemini/trustedFolders.json"), trusted)
    const child = place.start(["--prompt", PROMPT, "--model=gemini-3-pro-preview"], {
      program: path.join(programs, "gemini"),
      env: {
        ...env,
        GOOGLE_GEMINI_BASE_URL: modelUrl,
        GEMINI_API_KEY: KEY,
        GEMINI_CLI_NO_RELAUNCH: "true",
      },
    })
    child.stdin.end()
    return { child, interrupt: () => child.kill("SIGINT") }
  },
}

export const VENDORS = [
  claude,
  codex("gpt-6.2-sol", openaiWithCode),
  codex("a-local-model", openai),
  gemini,
]
