/** What a model means by the way in which it spells a path. */
import { lstatSync, readdirSync, type Stats } from "node:fs"
import { tmpdir } from "node:os"
import { join, resolve } from "node:path"
import { fileURLToPath } from "node:url"
import type { Settings } from "./protocol.ts"

/** Linux opens no longer path. */
const MAX_PATH_BYTES = 4095
const VARIABLE = /^(?:~|\$(\w+)|\$\{(\w+)\}|\$\((pwd)\))(?=\/|$)/

/** Taken as relative paths, these would make a file or folder that nobody meant. */
const FOREIGN: [RegExp, string][] = [
  [/^[a-z][a-z\d+.-]*:\/\//i, "is a URL. Use webfetch for a web page"],
  [
    /^(?:[a-z]:[\\/]|%\w+%[\\/])|\w\\[\w.][^\\/]*$|^\.{0,2}\\/i,
    "is a Windows path. Use / in a path",
  ],
  [/^~[\w.+-]+\//, "starts with another user's home. Spell the folder out"],
  [
    /^\$(?:[A-Z_][A-Z\d_]*\/|[{(])/,
    "starts with a variable that only a shell knows. Spell the folder out",
  ],
  [/^(["'`]).*\1$/s, "is in quotes. Leave them out"],
  [/^\s|\s$/, "starts or ends with white space. Leave that out"],
]

/** Without a start that stands for a folder, such as `~`. The rest stays as it is. */
export function expanded({ root, home }: Settings, given: string): string {
  if (/^file:\//i.test(given)) return fromUrl(given)
  const [start, bare, braced, command] = VARIABLE.exec(given) ?? []
  if (start === undefined) return given
  const folders = new Map([
    ["HOME", home],
    ["PWD", root],
    ["pwd", root],
    ["TMPDIR", tmpdir()],
  ])
  const folder = folders.get(bare ?? braced ?? command ?? "HOME")
  return folder === undefined ? given : folder + given.slice(start.length)
}

/** Absolute, with no `.` or `..` in it. Symlinks are still there. */
export function absolute(settings: Settings, given: string): string {
  if (given.includes("\0")) throw new Error("A path cannot contain a NUL character.")
  const spelled = expanded(settings, given)
  const path = resolve(settings.root, spelled)
  if (Buffer.byteLength(path) > MAX_PATH_BYTES) {
    throw new Error(`The path is longer than the ${MAX_PATH_BYTES} bytes that Linux allows.`)
  }
  const [, problem] = FOREIGN.find(([form]) => form.test(spelled)) ?? []
  if (problem && !spelled.startsWith("./") && !entryAt(path)) {
    throw new Error(
      `The path ${JSON.stringify(given)} ${problem}. ` +
        "If a file in the project is really to have this name, put ./ in front.",
    )
  }
  return path
}

/** Each name that is missing gives way to the one that differs only in Unicode normal form. */
export function asOnDisk(path: string): string {
  if (!/\P{ASCII}/u.test(path) || entryAt(path)) return path
  const names = path.split("/").slice(1)
  let folder = "/"
  for (const [index, name] of names.entries()) {
    const found = entryAt(join(folder, name)) ? name : equivalent(folder, name)
    if (found === undefined) return join(folder, names.slice(index).join("/"))
    folder = join(folder, found)
  }
  return folder
}

/** Nothing for a path that is missing or cannot be reached. A symlink is not followed. */
export function entryAt(path: string): Stats | undefined {
  try {
    return lstatSync(path, { throwIfNoEntry: false })
  } catch {
    return undefined
  }
}

function equivalent(folder: string, name: string): string | undefined {
  const wanted = name.normalize()
  const names = namesIn(folder).filter((other) => other.normalize() === wanted)
  if (names.length < 2) return names[0]
  throw new Error(
    `Several names in ${folder} differ from ${name} only in Unicode normal form. ` +
      `Use one of them exactly: ${names.map(withEscapes).join(", ")}`,
  )
}

/** None for a folder that cannot be listed. */
export function namesIn(folder: string): string[] {
  try {
    return readdirSync(folder)
  } catch {
    return []
  }
}

function withEscapes(name: string): string {
  const escaped = (unit: string) => `\\u${unit.charCodeAt(0).toString(16).padStart(4, "0")}`
  return name.replace(/[^ -~]/g, escaped)
}

function fromUrl(url: string): string {
  try {
    // A model that writes these two means them as part of the name.
    const path = fileURLToPath(url.replace(/[?#]/g, encodeURIComponent))
    if (!path.includes("\0")) return path
  } catch {
    // Refused below, in plainer words.
  }
  throw new Error(`${url} names no file on this machine. Give a plain path.`)
}
