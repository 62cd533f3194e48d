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

/** The folders of this machine's Rust, which an ordinary user must be shown. */
export function rustFolders() {
  const output = (command) => execFileSync("sh", ["-c", command], { encoding: "utf8" }).trim()
  return { rustup: output("rustup show home"), proxies: path.dirname(output("command -v cargo")) }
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
  const { within = (line) => line } = options ?? {}
  const place = new Place(test, options)
  if (process.getuid() !== 0) return { place, launch: within, views: visible }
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
      ...within([path.join(views.binary, path.basename(binary)), ...args]),
    ]
  }
  fs.chmodSync(place.base, 0o755)
  return { place, launch, views }
}

/** Installs a seccomp filter that gives one system call one action, and then runs its arguments. */
const FILTER = `
import ctypes, os, struct, sys
call, action, flags = map(int, sys.argv[1:4])
steps = [(0x20, 0, 0, 0), (0x15, 0, 1, call), (6, 0, 0, action), (6, 0, 0, 0x7FFF0000)]
code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *step) for step in steps))
libc = ctypes.CDLL(None)
assert libc.prctl(38, 1, 0, 0, 0) == 0
listener = libc.syscall(317, 1, flags, struct.pack("HP", len(steps), ctypes.addressof(code)))
assert listener >= 0
if flags: os.set_inheritable(listener, True)
os.execvp(sys.argv[4], sys.argv[4:])
`
const filtered = (call, action, flags) => (line) => [
  ...["/usr/bin/python3", "-c", FILTER, call, action, flags].map(String),
  ...line,
]
const [UNSHARE, REBOOT, PIDFD_GETFD] = [272, 169, 438]
const [FAIL_WITH_EPERM, NOTIFY, NEW_LISTENER] = [0x50001, 0x7fc00000, 8]

/** As on WSL2, which has a seccomp listener above every process. */
const underAnotherListener = filtered(REBOOT, NOTIFY, NEW_LISTENER)

/** As in Docker without `CAP_SYS_PTRACE`. */
export const withoutTakingDescriptors = filtered(PIDFD_GETFD, FAIL_WITH_EPERM, 0)

/** The machines that people have. Each gives `{place, launch}` for a user other than root. */
export const LEVELS = {
  "with namespaces": ordinaryUser,
  "without namespaces": (test, options, visible) =>
    ordinaryUser(test, { ...options, within: filtered(UNSHARE, FAIL_WITH_EPERM, 0) }, visible),
  "at Landlock ABI 2": (test, options) =>
    ordinaryUser(test, { ...options, env: { ...options.env, OPENCODE_MCP_MAX_LANDLOCK_ABI: "2" } }),
  "under another listener": (test, options) =>
    ordinaryUser(test, { ...options, within: underAnotherListener }),
}

/** The two ends of what users have. Each is for `atLevel`. */
export const ENDS = [
  { name: "namespaces and the newest ABI", namespaces: true },
  { name: "no namespaces and ABI 2", namespaces: false, abi: "2" },
]
export const CORNERS = [
  ...ENDS,
  { name: "namespaces and ABI 2", namespaces: true, abi: "2" },
  { name: "no namespaces and the newest ABI", namespaces: false },
]

/**
 * Like `ordinaryUser`, at one level. `user(command)` runs a command in the project as that user,
 * outside any sandbox, and gives all that it printed.
 */
export function atLevel(test, { namespaces, abi }, { env, ...options }, visible) {
  const settings = { ...options, env: { ...env, OPENCODE_MCP_MAX_LANDLOCK_ABI: abi } }
  const level = LEVELS[namespaces ? "with namespaces" : "without namespaces"]
  const { place, launch, views } = level(test, settings, visible)
  const user = (command) => {
    const [program, ...args] = launch([binary]).toSpliced(
      -1,
      1,
      "sh",
      "-c",
      `exec 2>&1; ${command}`,
    )
    return execFileSync(program, args, { cwd: place.root, env: place.env, encoding: "utf8" })
  }
  return { place, launch, views, user }
}
