// A project that is large enough for an index, and a server whose log says how it searched.
import { ALLOW_ALL, eventually } from "../support/place.js"
import { serve } from "../support/servers.js"

const FILLER_FOLDERS = 12

export function fill(place, folder = "filler") {
  place.write(`${folder}/beacon.txt`, "lighthouse_beacon\n")
  for (let index = 0; index < 1200; index++) {
    place.write(`${folder}/${index % FILLER_FOLDERS}/${index}.txt`, `padding\n`)
  }
}

/** Runs the server in namespaces of its own, after a line of shell. */
export function after(line) {
  return (command) => ["unshare", "-Urm", "sh", "-c", `${line} && exec "$@"`, "sh", ...command]
}

export const withWatches = (count) => after(`echo ${count} > /proc/sys/user/max_inotify_watches`)

export async function searching(t, place, { env, ...options } = {}) {
  const settings = { ...ALLOW_ALL, OPENCODE_MCP_LOG: "debug", ...env }
  const server = await serve(t, { place, transport: "http", env: settings, ...options })
  const log = () => server.child.output.stderr
  const ways = (from) =>
    log()
      .slice(from)
      .match(/(plain|narrowed) search: .*/g) ?? []

  /** The files with a match, and the way of the search's first run. */
  async function grep(pattern, more = {}) {
    const from = log().length
    const { result } = await server.ok("grep", { pattern, ...more })
    const lines = result.output.split("\n").filter((line) => line.startsWith(`${place.root}/`))
    const files = lines.map((line) => line.slice(place.root.length + 1, -1)).sort()
    return { files, way: await eventually("a word on the search", () => ways(from)[0]) }
  }

  return Object.assign(server, {
    grep,
    ways: () => ways(0),
    logs: (words) => eventually(`${words} in the log`, () => words.test(log())),
    /** Waits until a search for what only one file has is narrowed to so few paths. */
    narrowed: (most = 20) =>
      eventually("a narrowed search", async () => {
        const { way } = await grep("lighthouse_beacon")
        return Number(/narrowed search: (\d+)/.exec(way)?.[1]) <= most
      }),
  })
}
