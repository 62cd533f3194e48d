// The ways in which the sandbox's tests run a server: as another user, without namespaces, at an
// older ABI.
import { execFileSync } from "node:child_process"
import fs from "node:fs"
import path from "node:path"
import { binary, Place, runtime } from "../support/place.js"

const NOBODY = 65534

/** Runs the server where no further namespace may be made, as on Ubuntu 24.04 or in a container. */
export function withoutNamespaces(line) {
  return [
    "unshare",
    "-Ur",
    "sh",
    "-c",
    'echo 0 > /proc/sys/user/max_mnt_namespaces && exec "$@"',
    "sh",
    ...line,
  ]
}

export function git(cwd, ...args) {
  const identity = [
    "-c",
    "user.name=Setup",
    "-c",
    "user.email=setup@example.com",
    "-c",
    "safe.directory=*",
  ]
  return execFileSync("git", [...identity, ...args], { cwd, encoding: "utf8" }).trim()
}

/**
 * A place, and a `launch` that runs its server as a user other than root. When the tests run as
 * root that is `nobody`, who gets the place, and views of the binary, the runtime and `visible`,
 * which root's home would hide.
 */
export function ordinaryUser(test, options, visible = {}) {
  const place = new Place(test, options)
  if (process.getuid() !== 0) return { place, launch: (line) => line, views: visible }
  const sources = { ...visible, runtime, binary: path.dirname(binary) }
  const views = Object.fromEntries(
    Object.keys(sources).map((name) => [name, place.folder(`views/${name}`)]),
  )
  place.env.OPENCODE_MCP_RUNTIME_DIR = views.runtime
  const mounts = Object.keys(sources).map(
    (name) => `mount --bind '${sources[name]}' '${views[name]}'`,
  )
  const launch = ([, ...args]) => {
    execFileSync("chown", ["-R", `${NOBODY}:${NOBODY}`, place.base])
    const become = `exec setpriv --reuid ${NOBODY} --regid ${NOBODY} --clear-groups "$@"`
    return [
      "unshare",
      "-m",
      "sh",
      "-c",
      [...mounts, become].join(" && "),
      "sh",
      path.join(views.binary, path.basename(binary)),
      ...args,
    ]
  }
  fs.chmodSync(place.base, 0o755)
  return { place, launch, views }
}
