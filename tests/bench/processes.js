// What /proc says of a process and those below it. Memory is in MiB.
import fs from "node:fs"
import { setTimeout as sleep } from "node:timers/promises"
import { descendants } from "../support/place.js"
import { sum } from "./samples.js"

/** Longer than the daemon waits before it starts a spare worker. */
const QUIET_MS = 300
const QUIET_TRIES = 15
const PEAK_INTERVAL_MS = 25

export const family = (pid) => [pid, ...descendants(pid).map((process) => process.pid)]

/** A process that has just ended reads as empty. */
function proc(pid, file) {
  try {
    return fs.readFileSync(`/proc/${pid}/${file}`, "utf8")
  } catch (error) {
    if (["ENOENT", "ESRCH"].includes(error.code)) return ""
    throw error
  }
}

const field = (text, name) =>
  Number(new RegExp(`^${name}:\\s+(\\d+)`, "m").exec(text)?.[1] ?? 0) / 1024

export function memory(pids) {
  const rollups = pids.map((pid) => proc(pid, "smaps_rollup"))
  const total = (name) => sum(rollups.map((text) => field(text, name)))
  return { pss: total("Pss"), dirty: total("Private_Dirty"), clean: total("Private_Clean") }
}

export const descriptors = (pids) =>
  sum(pids.map((pid) => fs.readdirSync(`/proc/${pid}/fd`).length))

/**
 * Waits, for a few seconds at most, until a server and its children use next to no processor time.
 */
export async function quiet(pid) {
  const used = (member) =>
    proc(member, "stat").split(") ").at(-1).split(" ").slice(11, 13).map(Number)
  const ticks = () => sum(family(pid).flatMap(used))
  for (let tries = 0; tries < QUIET_TRIES; tries++) {
    const before = ticks()
    await sleep(QUIET_MS)
    if (Math.abs(ticks() - before) <= 1) return
  }
}

/**
 * What `work` returns, with the peak resident memory of the `server` and of its `workers` while it
 * ran.
 */
export async function withPeaks(pid, work) {
  const highWater = (pids) => sum(pids.map((member) => field(proc(member, "status"), "VmHWM")))
  // This sets each high-water mark back to the present size.
  for (const member of family(pid)) fs.writeFileSync(`/proc/${member}/clear_refs`, "5")
  let workers = 0
  const look = () => {
    workers = Math.max(workers, highWater(family(pid).slice(1)))
  }
  const timer = setInterval(look, PEAK_INTERVAL_MS)
  const outcome = await work().finally(() => clearInterval(timer))
  look()
  return { ...outcome, server: highWater([pid]), workers }
}
