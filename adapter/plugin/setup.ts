// Gathers what the user has set up in OpenCode, for the daemon to enforce in a turn.
import { homedir } from "node:os"
import { basename, join } from "node:path"
import { fileURLToPath } from "node:url"
import type { Call, Config, Fields, Host } from "./host.ts"
import type { Rule } from "./prompts.ts"

const OUR_ENTRY = /\/notioncode\.ts$/

/** The field `host` of `chat_turn`. */
export async function hostSetup(
  host: Host,
  config: Config,
  { session_id, agent, call }: { session_id: string; agent: string; call: Call },
): Promise<Fields> {
  const get = async (url: string) => {
    const { data } = await host.client._client.get({ url })
    if (!data) throw new Error(`OpenCode did not give its rules (${url}), so nothing was sent.`)
    return data
  }
  const [agents, session, global] = (await Promise.all(
    ["/agent", `/session/${session_id}`, "/global/config"].map(get),
  )) as [
    { name: string; permission: Rule[]; steps?: number }[],
    { permission?: Rule[]; parentID?: string },
    Config,
  ]
  const { permission: rules, steps } = agents.find(({ name }) => name === agent) ?? {}
  if (!rules) throw new Error(`OpenCode has no agent \`${agent}\`, so nothing was sent.`)
  return {
    worktree: host.worktree,
    rules: [...rules, ...(session.permission ?? [])],
    users_own: await usersOwn(global, agent),
    tools: call.tools ?? [],
    guards: await guards(config),
    continues_on_deny: config.experimental?.continue_loop_on_deny === true,
    steps,
    is_subagent: session.parentID !== undefined,
  }
}

/** Every source of rules but the project, in the host's order. */
async function usersOwn(global: Config, agent: string): Promise<Fields[]> {
  const { OPENCODE_CONFIG, OPENCODE_CONFIG_CONTENT, OPENCODE_PERMISSION } = process.env
  const parse = (text?: string) => (text ? (Bun.JSONC.parse(text) as Config) : {})
  const configs = [global, parse(await textOf(OPENCODE_CONFIG)), parse(OPENCODE_CONFIG_CONTENT)]
  const isMeant = ([key, settings]: [string, Fields]) => (settings.name ?? key) === agent
  const agents = configs.flatMap((config) => Object.entries(config.agent ?? {}).filter(isMeant))
  const layers: Fields[] = [
    ...configs,
    { permission: parse(OPENCODE_PERMISSION) },
    ...agents.map(([, settings]) => settings),
    ...(await agentFiles(agent)),
  ]
  return layers.map(({ tools, permission }) => ({ tools: tools ?? {}, permission }))
}

/** The front matter of the user's Markdown files for this agent. */
async function agentFiles(agent: string): Promise<Fields[]> {
  const folder = join(process.env.XDG_CONFIG_HOME || join(homedir(), ".config"), "opencode")
  const paths = ["agent", "agents", "mode", "modes"].map((kind) => `${folder}/${kind}/${agent}.md`)
  const texts = await Promise.all(paths.map(textOf))
  const matter = texts.map((text) => /^\uFEFF?---\r?\n(.*?)\r?\n---/s.exec(text ?? "")?.[1] ?? "")
  // The host forgives a colon in a description, which YAML does not.
  const rules = matter.flatMap(
    (text) => text.match(/^(tools|permission):.*(\r?\n[ \t#].*|\r?\n$)*/gm) ?? [],
  )
  return rules.map((text) => Bun.YAML.parse(text) as Fields)
}

/** The host does not tell which hooks a plugin has, so only its text can clear it. */
async function guards({ plugin = [] }: Config): Promise<string[]> {
  const names = []
  for (const spec of plugin.map((entry) => (typeof entry === "string" ? entry : entry[0]))) {
    const path = spec.startsWith("file:") ? fileURLToPath(spec) : undefined
    const text = await textOf(path)
    const mayGuard = text === undefined || /tool\.execute\.|from\s*["']\./.test(text)
    if (mayGuard && !OUR_ENTRY.test(spec)) names.push(path ? basename(path) : spec)
  }
  return names
}

async function textOf(path: string | undefined): Promise<string | undefined> {
  return path
    ? await Bun.file(path)
        .text()
        .catch(() => undefined)
    : undefined
}
