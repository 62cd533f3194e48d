/**
 * Reads a glob as the folders to walk and a test of each file there. Ripgrep is never given the
 * glob itself, because that would override the ignore rules.
 */
import { basename, join, relative } from "node:path"
import { contains, locate } from "../paths.ts"
import type { Settings } from "../protocol.ts"
import { asOnDisk, entryAt, expanded } from "../spelling.ts"

const MAX_ALTERNATIVES = 256
const MAX_PATTERN_LENGTH = 4096
const WILDCARD = /[*?[\\]/
/** The first braces that hold a choice and no other braces. */
const CHOICE = /(?<!\\)\{([^{}]*,[^{}]*)\}/

export interface Selection {
  /** Real, and in scope. */
  folder: string
  /** Narrow ripgrep's walk, and leave out nothing that `has` accepts. */
  options: string[]
  /** If there are any, the name of each file that `has` accepts holds one of them. */
  names: string[]
  /** The same for the path from the folder to the file's own folder. */
  folderNames: string[]
  /** Whether the glob says where its files are, so that it means them even if they are ignored. */
  isSpecific: boolean
  /** Whether all its files lie in the folder itself. */
  isShallow: boolean
  /** Takes a path from the folder. */
  has(path: string): boolean
}

/** A glob, as a folder and the parts after it. */
interface Anchored {
  folder: string
  parts: string[]
}

/** With `asFolders`, a last part without a wildcard is taken for the name of a folder. */
export function select(
  settings: Settings,
  base: string,
  pattern: string,
  asFolders = false,
): Selection[] {
  const globs = alternatives(pattern)
  const unwanted = globs.filter((glob) => glob.startsWith("!")).map((glob) => glob.slice(1))
  const wanted = globs.filter((glob) => !glob.startsWith("!"))
  const isUnwanted = matcher(unwanted.flatMap(withContents))
  const anchored = (wanted.length ? wanted : ["*"])
    .filter((glob) => !asFolders || !WILDCARD.test(basename(glob)))
    .flatMap((glob) => anchor(settings, base, glob) ?? [])
    .map(({ folder, parts }) => ({ folder, parts: asFolders ? [...parts, "**"] : parts }))
  const byFolder = Map.groupBy(anchored, ({ folder }) => folder)
  return Array.from(byFolder, ([folder, group]) => {
    const rests = group.map(({ parts }) => parts)
    const isWanted = matcher(rests.map((parts) => parts.join("/")))
    const fromBase = relative(base, folder)
    return {
      folder,
      options: [...depthOptions(rests), ...nameOptions(rests)],
      names: stretches(rests.map((parts) => parts.slice(-1))),
      folderNames: stretches(rests.map((parts) => parts.slice(0, -1))),
      isSpecific: rests.every(isSpecific),
      isShallow: rests.every((parts) => parts.length === 1 && parts[0] !== "**"),
      has: (path) => isWanted(path) && !(unwanted.length && isUnwanted(join(fromBase, path))),
    }
  })
}

/** The plain globs in a pattern that has braces, `@(a|b)` or a list such as `*.js, *.ts`. */
function alternatives(pattern: string): string[] {
  const invalid = (cause: string) =>
    new Error(`Invalid pattern ${JSON.stringify(pattern.slice(0, 200))}: ${cause}.`)
  if (pattern.length > MAX_PATTERN_LENGTH) throw invalid("it is longer than any path")
  if (/!\([^()]*\)/.test(pattern)) throw invalid("use {a,b} for a choice, and ! to leave out")
  const pending = [respelled(pattern)]
  const globs = new Set<string>()
  for (const glob of pending) {
    if (pending.length > MAX_ALTERNATIVES) throw invalid("it has too many alternatives")
    const choice = CHOICE.exec(glob)
    if (choice) {
      const before = glob.slice(0, choice.index)
      const after = glob.slice(choice.index + choice[0].length)
      pending.push(...(choice[1] ?? "").split(",").map((one) => before + one.trim() + after))
      continue
    }
    if (/(?<!\\)(\[[^\]]*|\{[^}]*)$/.test(glob)) throw invalid("a bracket is not closed")
    const listed = glob.split(/[\s,;|]+/)
    const isList = listed.every((one) => /^!|\*[^/]*\.|\*\*/.test(one))
    for (const one of isList ? listed : [glob]) globs.add(one)
  }
  return [...globs].filter(Boolean)
}

/** In the one syntax that the rest of this file reads. */
function respelled(pattern: string): string {
  const unquoted = pattern.trim().replace(/^(["'])(.*)\1$/, "$2")
  const withSlashes = unquoted.includes("/") ? unquoted : unquoted.replace(/\\(?=[\w*])/g, "/")
  const asBraces = (_: string, choices: string) => `{${choices.replaceAll("|", ",")}}`
  return withSlashes
    .replace(/[@+]?\(([^()|]*\|[^()]*)\)/g, asBraces)
    .replace(/(?<=\/)\*\*(?=\.)/g, "**/*")
}

/** As in `.gitignore`: a name counts at any depth, and a folder stands for all that is in it. */
function withContents(glob: string): string[] {
  const bare = glob.replace(/\/$/, "")
  const whole = bare.includes("/") ? bare.replace(/^\.?\//, "") : `**/${bare}`
  return [whole, `${whole}/**`]
}

/** Nothing if the folder that the glob names is missing. */
function anchor(settings: Settings, base: string, glob: string): Anchored | undefined {
  const spelled = expanded(settings, glob)
  if (!spelled.includes("/") && spelled !== ".") {
    return { folder: base, parts: spelled === "**" ? ["**"] : ["**", spelled] }
  }
  const parts = spelled.split("/").filter((part) => part !== "" && part !== ".")
  if (spelled.endsWith("/") || !parts.length) parts.push("**")
  let folder = startOf(settings, base, spelled, parts)
  while (parts[0] !== undefined) {
    // A folder such as `[id]` is meant as it is written.
    const next = asOnDisk(join(folder, parts[0]))
    const entry = entryAt(next)
    if (!entry && parts.length > 1 && !WILDCARD.test(parts[0])) {
      locate(settings, next, "read")
      return undefined
    }
    if (!entry || !entryAt(`${next}/.`)) break
    folder = next
    parts.shift()
  }
  return { folder: locate(settings, folder, "read").real, parts: parts.length ? parts : ["**"] }
}

function startOf({ root }: Settings, base: string, glob: string, parts: string[]): string {
  const [first = ""] = parts
  // In ripgrep's globs, a slash in front means the folder that is searched.
  if (glob.startsWith("/")) return entryAt(`/${first}`) && !entryAt(join(base, first)) ? "/" : base
  // A model often repeats the `path` in its glob.
  const repeatsBase = contains(base, join(root, ...parts)) && !entryAt(join(base, first))
  return repeatsBase ? root : base
}

function matcher(globs: string[]): (path: string) => boolean {
  const literalBrackets = globs.map((glob) => glob.replace(/(?<!\\)[[\]]/g, "\\$&"))
  const spellings = new Set([...globs, ...literalBrackets].map((glob) => glob.normalize()))
  const compiled = Array.from(spellings, (glob) => new Bun.Glob(glob.replace(/^!/, "\\!")))
  return (path) => compiled.some((glob) => glob.match(path.normalize()))
}

function isSpecific(parts: string[]): boolean {
  return !parts.includes("**") || parts.some((part) => !WILDCARD.test(part))
}

function depthOptions(rests: string[][]): string[] {
  if (rests.some((parts) => parts.includes("**"))) return []
  return [`--max-depth=${Math.max(...rests.map((parts) => parts.length))}`]
}

/** A type of file, unlike a glob, counts only after the ignore rules. */
function nameOptions(rests: string[][]): string[] {
  const names = rests.map((parts) => parts.at(-1) ?? "*")
  if (!names.every((name) => /^[\w.*+@-]+$/.test(name) && !name.includes("**"))) return []
  return [...names.map((name) => `--type-add=wanted:${name}`), "--type=wanted"]
}

/** Of each list of a glob's parts, the longest plain stretch. Nothing, if one has none. */
function stretches(lists: string[][]): string[] {
  const longest = lists.map((parts) => {
    const outsideBrackets = parts.map((part) => part.replace(/^.*[\]}]|[[{\\].*$/gs, ""))
    // Letters beyond ASCII have several spellings.
    const plain = outsideBrackets.flatMap((part) => part.normalize().match(/[\w.-]+/g) ?? [])
    return plain.toSorted((one, other) => other.length - one.length)[0] ?? ""
  })
  return longest.includes("") ? [] : longest
}
