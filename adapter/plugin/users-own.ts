// Reads the user's own rules from every place that the host does, but not from the project.
import { homedir } from "node:os"
import { dirname, join, resolve } from "node:path"
import type { Config, Fields } from "./host.ts"

const AGENT_FILES = ["agent/**/*.md", "agents/**/*.md", "mode/*.md", "modes/*.md"]

/** A configuration, or the front matter of an agent's Markdown file. */
type Source = { config?: Config; file?: { name: string; matter: string } }

/** Gives a function from an agent's name to its layers of rules, in the host's order. */
export async function usersOwn(global: Config): Promise<(agent: string) => Fields[]> {
  const sources = await readSources(global)
  const configs = sources.map(({ config = {} }) => config)
  const shared = configs
    .map(({ tools = {}, permission = {} }) => ({
      tools,
      permission: typeof permission === "string" ? { "*": permission } : permission,
    }))
    .reduce<Fields>(merge, {})
  return (agent) => {
    const layers = [shared, ...sources.flatMap((source) => settingsFor(agent, source))]
    return layers.map(({ tools, permission }) => ({ tools: tools ?? {}, permission }))
  }
}

async function readSources(global: Config): Promise<Source[]> {
  const { env } = process
  const sources = await Promise.all([
    { config: global },
    configFile(env.OPENCODE_CONFIG),
    agentFiles(join(env.XDG_CONFIG_HOME || join(homedir(), ".config"), "opencode")),
    ...[join(homedir(), ".opencode"), env.OPENCODE_CONFIG_DIR].flatMap((folder) =>
      folder ? [configFiles(folder), agentFiles(folder)] : [],
    ),
    parse(env.OPENCODE_CONFIG_CONTENT, ".").then((config) => ({ config })),
    configFiles(env.OPENCODE_TEST_MANAGED_CONFIG_DIR || "/etc/opencode"),
    parse(env.OPENCODE_PERMISSION, ".").then((permission) => ({ config: { permission } })),
  ])
  return sources.flat()
}

function configFiles(folder: string): Promise<Source[]> {
  const names = ["opencode.json", "opencode.jsonc"]
  return Promise.all(names.map((name) => configFile(join(folder, name))))
}

async function configFile(path: string | undefined): Promise<Source> {
  return { config: await parse(await textOf(path), dirname(path ?? ".")) }
}

/** With the host's `{env:NAME}` and `{file:PATH}`. */
async function parse(source: string | undefined, folder: string): Promise<Config> {
  if (!source?.trim()) return {}
  let text = source.replace(/\{env:([^}]+)\}/g, (_, name) => process.env[name] ?? "")
  for (const [reference, path = ""] of text.matchAll(/\{file:([^}]+)\}/g)) {
    const content = await textOf(resolve(folder, path.replace(/^~(?=\/)/, homedir())))
    text = text.replace(reference, () => JSON.stringify(content?.trim() ?? "").slice(1, -1))
  }
  return (Bun.JSONC.parse(text) ?? {}) as Config
}

async function agentFiles(cwd: string): Promise<Source[]> {
  const scan = (pattern: string) =>
    Array.fromAsync(new Bun.Glob(pattern).scan({ cwd, dot: true, followSymlinks: true }))
  const found = await Promise.all(AGENT_FILES.map((pattern) => scan(pattern).catch(() => [])))
  const read = async (path: string) => {
    const text = (await textOf(join(cwd, path))) ?? ""
    const matter = /^\uFEFF?---\r?\n(.*?)\r?\n---/s.exec(text)?.[1] ?? ""
    const named = /^name:[ \t]*["']?(.+?)["']?[ \t]*(?: #.*)?$/m.exec(matter)?.[1]
    return { file: { name: named ?? path.replace(/^\w+\/|\.md$/g, ""), matter } }
  }
  return Promise.all(found.flat().map(read))
}

function settingsFor(agent: string, { config, file }: Source): Fields[] {
  if (file?.name === agent) {
    // The host forgives a colon in a description, which YAML does not.
    const rules = file.matter.match(/^(tools|permission):.*(\r?\n[ \t#].*|\r?\n$)*/gm) ?? []
    return rules.map((text) => Bun.YAML.parse(text) as Fields)
  }
  const tables = [config?.agent, config?.mode as Config["agent"]]
  return tables
    .flatMap((table) => Object.entries(table ?? {}))
    .filter(([key, settings]) => (settings.name ?? key) === agent)
    .map(([, settings]) => settings)
}

/** As in the host, a key keeps its first place, which matters since the last match wins. */
function merge(earlier: Fields, later: Fields): Fields {
  const isTable = (value: unknown): value is Fields => typeof value === "object" && value !== null
  const merged = { ...earlier }
  for (const [key, value] of Object.entries(later)) {
    const old = merged[key]
    merged[key] = isTable(old) && isTable(value) ? merge(old, value) : value
  }
  return merged
}

export async function textOf(path: string | undefined): Promise<string | undefined> {
  return path
    ? await Bun.file(path)
        .text()
        .catch(() => undefined)
    : undefined
}
