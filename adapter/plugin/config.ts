// Adds the provider, its models and our agent to the host's configuration.
import { readFile } from "node:fs/promises"
import { homedir } from "node:os"
import { join } from "node:path"
import type { Daemon } from "./daemon.ts"
import { AGENT, ASK_TOOL, type Config, type Fields, PROVIDER, type Stream } from "./host.ts"
import { PROVIDER_URL } from "./provider.ts"

/** Marks where an agent's stock rules end. */
const CONFIGURED = "notioncode_configured"
/** Every agent can ask the user. No tool's name has a colon, so other providers lose nothing. */
const ASKING = { [ASK_TOOL]: "allow", "*: *": "ask" }
/** With this pattern, a request gets the stock prompt even where the rules would allow it. */
const INSISTING = "notioncode asks"
/** The stock agents whose stock rules take neither edits nor commands away for good. */
const WORKING_AGENTS = ["build", "plan", "general", AGENT]

export async function configure(config: Config, daemon: Daemon, stream: Stream): Promise<void> {
  const { enabled_providers = [PROVIDER], disabled_providers = [] } = config
  // The host would put another provider's model under our agent.
  if (!enabled_providers.includes(PROVIDER) || disabled_providers.includes(PROVIDER)) return
  const picked = await lastPick()
  if (!picked) config.model ??= `${PROVIDER}/chat`
  const chosen = String(config.model ?? picked)
  const [provider] = chosen.split("/")
  daemon.useServers(config)
  const models: Fields = { ...(await daemon.models().catch(() => undefined)) }
  // The host would quietly run another model in place of one that is not listed. This way its
  // first turn says what is wrong, with the name or with the set-up.
  for (const key of ["chat", ...namedModels(config, chosen)])
    models[key] ??= { name: key === "chat" ? "Notion AI" : key }
  config.provider = {
    ...config.provider,
    [PROVIDER]: { name: "Notion AI", npm: PROVIDER_URL, options: { stream }, models },
  }
  const description = "Notion AI, working on this project through notioncode"
  const model = provider === PROVIDER ? undefined : `${PROVIDER}/chat`
  config.agent = { ...config.agent }
  // Tab goes through the default agent and then the rest by name, so ours would come between
  // Build and Plan. It is listed only when it comes first, or there is no Plan.
  if (await isAgentOnCommandLine()) config.default_agent = AGENT
  const hidden = config.default_agent !== AGENT && !config.agent.plan?.disable
  config.agent[AGENT] = { mode: "primary", description, model, hidden, ...config.agent[AGENT] }
  letAgentsAsk(config, config.agent)
}

/** The host runs its plugins in a worker, whose `process.argv` lacks the user's arguments. */
async function isAgentOnCommandLine(): Promise<boolean> {
  const line = await readFile("/proc/self/cmdline", "utf8").catch(() => "")
  return new RegExp(`\0--agent[=\0]${AGENT}\0`).test(line)
}

/** The keys of our models that the user has named, whether or not they exist. */
function namedModels(config: Config, chosen: string): string[] {
  const users = [config.agent, config.command].flatMap((table) => Object.values(table ?? {}))
  const names = [chosen, ...users.map((settings) => String(settings?.model))]
  const ours = names.filter((name) => name.startsWith(`${PROVIDER}/`))
  return ours.map((name) => name.slice(PROVIDER.length + 1))
}

/** The model that the user last chose in the picker. A configured one would override it. */
async function lastPick(): Promise<string | undefined> {
  const state = process.env.XDG_STATE_HOME || join(homedir(), ".local/state")
  const stored = await Bun.file(join(state, "opencode/model.json"))
    .json()
    .catch(() => undefined)
  const last = stored?.recent?.[0]
  return last && `${last.providerID}/${last.modelID}`
}

function letAgentsAsk(config: Config, agents: Record<string, Fields>): void {
  const shared = config.permission ?? {}
  const mark = { [CONFIGURED]: "deny" }
  config.permission = endingWith({ ...mark, ...shared, ...mark }, ASKING)
  for (const name of new Set([...WORKING_AGENTS, ...Object.keys(agents)])) {
    const own = (agents[name]?.permission ?? {}) as Fields
    // A later rule would bring back a tool that the host hides because it is denied.
    const isHidden = (tool: string) =>
      name === "explore" || [shared, own].some((rules) => denies(rules[tool]) || denies(rules["*"]))
    // `?dit` names `edit`, without moving the user's rules for it.
    const insisting = ["edit", "bash", "read", "webfetch"]
      .filter((tool) => !isHidden(tool))
      .map((tool) => [`?${tool.slice(1)}`, { [INSISTING]: "ask" }])
    const permission = endingWith(own, { ...Object.fromEntries(insisting), ...ASKING })
    agents[name] = { ...agents[name], permission }
  }
}

function denies(rule: unknown): boolean {
  return rule === "deny" || (rule as Fields | undefined)?.["*"] === "deny"
}

/** The last match wins, and a spread would leave a known key in its earlier place. */
function endingWith(rules: Fields, last: Fields): Fields {
  const earlier = Object.entries(rules).filter(([key]) => !(key in last))
  return { ...Object.fromEntries(earlier), ...last }
}
