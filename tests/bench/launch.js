// Starts a server and connects to it as soon as it can answer.
import { spawn } from "node:child_process"
import { randomUUID } from "node:crypto"
import { once } from "node:events"
import net from "node:net"
import { setTimeout as sleep } from "node:timers/promises"
import { Client } from "./client.js"
import { Http } from "./wire.js"

const START_MS = 30_000
const STOP_MS = 10_000

export const TOKEN = randomUUID()

// The network namespace is ours alone, and these are below the ports that the kernel hands out.
let lastPort = 20_000
export const nextPort = () => ++lastPort

/**
 * The child has `began`, the time just before its start, and `errors`. It is stopped when `scope`
 * ends.
 */
export function launch(scope, place, [program, ...args], env = {}) {
  const options = {
    cwd: place.home,
    env: { ...place.env, SHELL: "/bin/bash", DO_NOT_TRACK: "1", ...env },
  }
  const began = performance.now()
  const child = Object.assign(spawn(program, args, options), { began, errors: "" })
  child.stderr.on("data", (text) => {
    child.errors = (child.errors + text).slice(-2000)
  })
  const ended = once(child, "exit")
  scope.after(async () => {
    child.kill()
    const timer = setTimeout(() => child.kill("SIGKILL"), STOP_MS)
    await ended.finally(() => clearTimeout(timer))
  })
  return child
}

/** Looks every millisecond, since the wait is part of a start-up time. */
export async function whenUp(child, check) {
  for (;;) {
    const value = await check()
    if (value) return value
    if (child.exitCode !== null || performance.now() - child.began > START_MS) {
      throw new Error(`the server did not start: ${child.errors}`)
    }
    await sleep(1)
  }
}

export async function connectOnPort(child, port) {
  await whenUp(child, () => {
    const socket = net.connect(port, "127.0.0.1")
    return once(socket, "connect").then(
      () => socket.destroy(),
      () => undefined,
    )
  })
  return Client.connect(new Http(`http://127.0.0.1:${port}/mcp`, TOKEN))
}
