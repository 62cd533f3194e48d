// Gathers what the user has set up in OpenCode, for the daemon to enforce in a turn.
import { basename } from "node:path"
import { fileURLToPath } from "node:url"
import { type Call, type Config, type Fields, type Host, PROVIDER } from "./host.ts"
import type { Rule } from "./prompts.ts"
import { textOf, usersOwn } from "./users-own.ts"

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
  const ownFor = await usersOwn(global)
  const elsewhere = onOtherProviders(config)
  const describe = ({ name, permission }: (typeof agents)[number]) => ({
    name,
    rules: permission,
    users_own: ownFor(name),
  })
  return {
    worktree: host.worktree,
    rules: [...rules, ...(session.permission ?? [])],
    users_own: ownFor(agent),
    elsewhere,
    agents: elsewhere.length ? agents.map(describe) : [],
    tools: call.tools ?? [],
    guards: await guards(config),
    continues_on_deny: config.experimental?.continue_loop_on_deny === true,
    steps,
    is_subagent: session.parentID !== undefined,
  }
}

/** The agents that have another provider's model. `task` takes the key. */
function onOtherProviders({ agent = {} }: Config): Fields[] {
  return Object.entries(agent)
    .filter(([, { model }]) => model && !String(model).startsWith(`${PROVIDER}/`))
    .map(([key, { name }]) => ({ key, name: name ?? key }))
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
