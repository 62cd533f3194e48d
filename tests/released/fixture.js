// Saves what a release stored, and lays it out again in another place and at another time.
//
// A fixture is `state.sql` (a dump of the database), `files.json` (the rest of the home, and the
// project) and `facts.json` (what clients and Notion remember). Its secrets open nothing else.
import assert from "node:assert/strict"
import { createHash } from "node:crypto"
import fs from "node:fs"
import path from "node:path"
import { fileURLToPath } from "node:url"
import { dumpSql, runSql } from "../support/database.js"

/** Where the project was when the fixture was made. */
export const ROOT = "/tmp/notioncode-released"
/** What the grants are bound to. Nothing is sent there. */
export const PUBLIC_URL = "https://code.example.com/mcp"
/** A loaded fixture was made this long ago: well within the life of an access token. */
const AGE_SECONDS = 3600
/** The dump stands for the first. The others name processes and ports of the machine. */
const LEFT_OUT = /\/(state\.db(-wal|-shm)?|daemon\.(json|log))$/

const folderOf = (version) => fileURLToPath(new URL(`fixtures/${version}`, import.meta.url))
const sha256 = (text) => createHash("sha256").update(text).digest("hex")

// The forms in which 0.1.0 stores a root.
const projectNumber = (root) => BigInt(`0x${sha256(root).slice(0, 14)}`).toString()
const ledgerDigest = (root) => sha256(root).slice(0, 32).toUpperCase()
const folderName = (root) => sha256(root).slice(0, 24)
const pathBlob = (root) => Buffer.from(root).toString("hex").toUpperCase()

function relocated(text, root) {
  return [projectNumber, ledgerDigest, folderName, pathBlob].reduce(
    (moved, form) => moved.replaceAll(form(ROOT), form(root)),
    text,
  )
}

function pack(folder) {
  const entries = {}
  for (const name of fs.readdirSync(folder, { recursive: true }).sort()) {
    const file = path.join(folder, name)
    if (LEFT_OUT.test(file)) continue
    const status = fs.lstatSync(file)
    const mode = (status.mode & 0o777).toString(8)
    if (status.isSymbolicLink()) entries[name] = { target: fs.readlinkSync(file) }
    else if (status.isDirectory()) entries[name] = { mode }
    else entries[name] = { mode, ...packBytes(fs.readFileSync(file)) }
  }
  return entries
}

function packBytes(bytes) {
  const text = bytes.toString()
  return /^[\n -~]*$/.test(text) ? { text } : { base64: bytes.toString("base64") }
}

function unpack(entries, folder) {
  for (const [name, { target, mode, text, base64 }] of Object.entries(entries)) {
    const file = path.join(folder, name)
    if (target) {
      fs.symlinkSync(target, file)
      continue
    }
    const content = base64 ? Buffer.from(base64, "base64") : text
    if (content === undefined) fs.mkdirSync(file)
    else fs.writeFileSync(file, content)
    fs.chmodSync(file, mode)
  }
}

export async function save(place, version, facts) {
  const json = (value) => `${JSON.stringify(value, null, 1)}\n`
  const parts = {
    "state.sql": await dumpSql(place),
    "files.json": json({ home: pack(place.home), project: pack(place.root) }),
    "facts.json": json({ madeAt: Math.floor(Date.now() / 1000), ...facts }),
  }
  fs.mkdirSync(folderOf(version))
  for (const [name, text] of Object.entries(parts)) {
    assert.ok(![place.base, pathBlob(place.base)].some((form) => text.includes(form)), name)
    fs.writeFileSync(path.join(folderOf(version), name), text)
  }
}

/** Fills an empty place. Gives the facts, with `madeAt` as it now seems, and the `home`'s files. */
export async function load(place, version) {
  const read = (name) =>
    relocated(fs.readFileSync(path.join(folderOf(version), name), "utf8"), place.root)
  const { home, project } = JSON.parse(read("files.json"))
  unpack(home, place.home)
  unpack(project, place.root)

  const facts = JSON.parse(read("facts.json"))
  const madeAt = Math.floor(Date.now() / 1000) - AGE_SECONDS
  const seconds = madeAt - facts.madeAt
  const microseconds = seconds * 1_000_000
  place.write(`${place.state}/state.db`, "", { mode: 0o600 })
  await runSql(
    place,
    `${read("state.sql")}
     UPDATE jobs SET time = time + ${microseconds}, updated = updated + ${microseconds};
     UPDATE changes SET time = time + ${microseconds};
     UPDATE checkpoints SET time = time + ${microseconds};
     UPDATE oauth_requests SET expires = expires + ${seconds};
     UPDATE oauth_grants SET created = created + ${seconds}, renewed = renewed + ${seconds};`,
  )
  return { ...facts, madeAt, home }
}
