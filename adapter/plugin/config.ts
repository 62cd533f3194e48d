// Adds the provider, its models and our agent to the host's configuration.
import { ONLY_ONCE } from "./ask.ts"
import type { Daemon } from "./daemon.ts"
import { AGENT, type Fields, PROVIDER, type Stream } from "./host.ts"
import { PROVIDER_URL } from "./provider.ts"

/**
 * The daemon decides what needs a permission. These rules make the host put each such request to
 * the user.
 */
const PERMISSIONS = {
  "*": "deny",
  ...Object.fromEntries(["doom_loop", "notion_ask", "todowrite"].map((name) => [name, "allow"])),
  ...Object.fromEntries(
    ["bash", "edit", "webfetch", "read", "glob", "grep", "lsp", "network", ...ONLY_ONCE].map(
      (name) => [name, "ask"],
    ),
  ),
}

export type Config = Fields & {
  provider?: Record<string, Fields>
  agent?: Record<string, Fields>
  permission?: Fields
}

export async function configure(config: Config, daemon: Daemon, stream: Stream): Promise<void> {
  const { enabled_providers = [PROVIDER], disabled_providers = [] } = config as Record<
    string,
    string[] | undefined
  >
  // The host would put another provider's model under our agent.
  if (!enabled_providers.includes(PROVIDER) || disabled_providers.includes(PROVIDER)) return
  config.model ??= `${PROVIDER}/chat`
  const [provider, chosen = "chat"] = String(config.model).split("/")
  // If set-up fails, the user's model must still exist, so that its first turn can show why.
  const fallback = {
    chat: { name: "Notion AI" },
    ...(provider === PROVIDER && { [chosen]: { name: "Notion AI" } }),
  }
  const listing = daemon
    .send("chat_models", {})
    .then((response) => response.json() as Promise<Fields>)
  const { models } = await listing.catch(() => ({ models: fallback }))
  config.provider = {
    ...config.provider,
    [PROVIDER]: { name: "Notion AI", npm: PROVIDER_URL, options: { stream }, models },
  }
  const description = "Notion AI, working on this project through notioncode"
  const model = provider === PROVIDER ? undefined : `${PROVIDER}/chat`
  const agent = {
    mode: "primary",
    description,
    model,
    ...config.agent?.[AGENT],
    permission: PERMISSIONS,
  }
  config.agent = { ...config.agent, [AGENT]: agent }
  // Hides the tool from other agents' models. Our agent's own rules come later, and win.
  config.permission = { ...config.permission, notion_ask: "deny" }
  // This agent denies the host's tools, so it would cripple a default model from another
  // provider.
  if (provider === PROVIDER) config.default_agent ??= AGENT
}
