// A throw-away user: a home, a state directory and a project, with the real binary and the shared
// test runtime.
import { spawn } from "node:child_process"
import fs from "node:fs"
import { tmpdir } from "node:os"
import path from "node:path"
import { setTimeout as sleep } from "node:timers/promises"
import { fileURLToPath } from "node:url"

export const repository = fileURLToPath(new URL("../..", import.meta.url))
export const binary =
  process.env.NOTIONCODE_TEST_BINARY ?? path.join(repository, "target/debug/notioncode")
/** `scripts/test` fills these two once: the tarballs, and the runtime that was set up from them. */
export const packages = path.join(repository, "target/test-packages")
export const runtime = path.join(repository, "target/test-runtime")
export const programs = path.join(repository, "tests/node_modules/.bin")

export const ALLOW_ALL = {
  OPENCODE_MCP_PERMISSIONS: '{"edit":"allow","bash":"allow","webfetch":"allow"}',
}

/** Holds a command until the test writes the file `go`. */
export const UNTIL_GO = "until [ -e go ]; do sleep 0.02; done"

export class Place {
  #cleanups = []

  /** `test` is a `node:test` context, or anything else with `after`. */
  constructor(test, { files = {}, env = {} } = {}) {
    this.base = fs.realpathSync(fs.mkdtempSync(path.join(tmpdir(), "notioncode-test-")))
    this.home = this.folder("home")
    this.root = this.folder("project")
    this.state = path.join(this.home, ".local/state/notioncode")
    this.config = path.join(this.home, ".config/notioncode")
    this.env = {
      PATH: process.env.PATH,
      LANG: "C.UTF-8",
      HOME: this.home,
      OPENCODE_MCP_RUNTIME_DIR: runtime,
      OPENCODE_MCP_PORT: "0",
      OPENCODE_MCP_LINK: process.env.OPENCODE_MCP_LINK,
      ...env,
    }
    for (const [name, content] of Object.entries(files)) this.write(name, content)
    test.after(async () => {
      for (const cleanup of this.#cleanups.reverse()) await cleanup()
      fs.rmSync(this.base, { recursive: true, force: true, maxRetries: 5 })
    })
  }

  /** Runs before the folders go, latest first. */
  defer(cleanup) {
    this.#cleanups.push(cleanup)
  }

  folder(name) {
    fs.mkdirSync(path.resolve(this.base, name), { recursive: true })
    return path.resolve(this.base, name)
  }

  /** File names are relative to the project. */
  path(name) {
    return path.resolve(this.root, name)
  }

  write(name, content, options) {
    fs.mkdirSync(path.dirname(this.path(name)), { recursive: true })
    fs.writeFileSync(this.path(name), content, options)
    return this.path(name)
  }

  read(name, encoding = "utf8") {
    return fs.readFileSync(this.path(name), encoding)
  }

  exists(name) {
    return fs.lstatSync(this.path(name), { throwIfNoEntry: false }) !== undefined
  }

  /** Waits for a command to write a process id into this file. */
  pid(name) {
    return eventually(`a pid in ${name}`, () => this.exists(name) && Number(this.read(name)))
  }

  token(name = "mcp-token") {
    return fs.readFileSync(path.join(this.state, name), "utf8").trim()
  }

  /**
   * Starts the binary. The child has `output.stdout`, `output.stderr` and `ended`, and is stopped
   * after the test.
   */
  start(args, { env, program = binary, ...options } = {}) {
    const child = spawn(program, args, { cwd: this.root, env: { ...this.env, ...env }, ...options })
    child.output = { stdout: "", stderr: "" }
    for (const name of ["stdout", "stderr"]) {
      child[name]?.setEncoding("utf8").on("data", (text) => {
        child.output[name] += text
      })
    }
    child.ended = new Promise((resolve, reject) => {
      child
        .on("error", reject)
        .on("close", (code, signal) => resolve({ code, signal, ...child.output }))
    })
    this.defer(() => {
      child.kill()
      return child.ended
    })
    return child
  }

  /** Runs the binary to its end: `{code, stdout, stderr}`. */
  run(args, { input = "", ...options } = {}) {
    const child = this.start(args, options)
    child.stdin.on("error", () => {}).end(input)
    return child.ended
  }
}

/** Waits for `check` to give something truthy, and returns that. */
export async function eventually(what, check, seconds = 30) {
  const deadline = Date.now() + seconds * 1000
  for (;;) {
    const value = await check()
    if (value) return value
    if (Date.now() > deadline) throw new Error(`gave up waiting for ${what}`)
    await sleep(20)
  }
}

function stat(pid) {
  try {
    const text = fs.readFileSync(`/proc/${pid}/stat`, "utf8")
    const [state, parent] = text.slice(text.lastIndexOf(")") + 2).split(" ")
    return {
      pid: Number(pid),
      name: text.slice(text.indexOf("(") + 1, text.lastIndexOf(")")),
      state,
      parent: Number(parent),
    }
  } catch {
    return undefined
  }
}

export function isAlive(pid) {
  return !["Z", "X", undefined].includes(stat(pid)?.state)
}

export function gone(...pids) {
  return eventually(`processes ${pids} to be gone`, () => !pids.some(isAlive))
}

/** Every process below `pid`, as `{pid, name}`, parents first. */
export function descendants(pid) {
  const all = fs.readdirSync("/proc").flatMap((name) => (/^\d+$/.test(name) && stat(name)) || [])
  const found = all.filter((process) => process.parent === pid)
  for (const parent of found) found.push(...all.filter((process) => process.parent === parent.pid))
  return found
}

/** The same numbers for the same seed: `next(n)` is from 0 to n - 1. */
export function random(seed) {
  let state = seed
  const next = (limit) => {
    state = (Math.imul(state, 1664525) + 1013904223) >>> 0
    return Math.floor((state / 2 ** 32) * limit)
  }
  return { next, pick: (list) => list[next(list.length)] }
}
