// Each thing that could make the index wrong, and what the next search then finds.
import assert from "node:assert/strict"
import { execFileSync } from "node:child_process"
import fs from "node:fs"
import test from "node:test"
import { eventually, Place } from "../support/place.js"
import { Daemon } from "../support/servers.js"
import { after, fill, searching, withWatches } from "./support.js"

async function indexed(t, files = {}, options = {}) {
  const place = new Place(t, { files })
  fill(place)
  const server = await searching(t, place, options)
  await server.narrowed(options.most)
  return server
}

async function finds(server, pattern, files, way) {
  const found = await server.grep(pattern)
  assert.deepEqual(found.files, files)
  if (way) assert.match(found.way, way)
}

test("ripgrep does not enter a folder in which nothing can match", async (t) => {
  const server = await indexed(t)
  // It would wait for ever to read this.
  execFileSync("mkfifo", [server.place.path("filler/0/.rgignore")])
  await server.logs(/is current.*is current/s)
  await finds(server, "lighthouse_beacon", ["filler/beacon.txt"], /narrowed/)
  assert.match((await server.ok("glob", { pattern: "**/beacon.*" })).text, /beacon.txt/)
})

test("a change is found at once, whoever made it", async (t) => {
  const files = Object.fromEntries([..."abcdef"].map((name) => [`src/${name}`, "nothing to see\n"]))
  const server = await indexed(t, files)
  const { place } = server

  await server.ok("edit", { filePath: "src/a", oldString: "nothing", newString: "by_the_tool" })
  await finds(server, "by_the_tool", ["src/a"], /narrowed/)
  await server.sh("echo by_a_command >> src/b")
  await finds(server, "by_a_command", ["src/b"], /narrowed/)
  const { atime, mtime } = fs.statSync(place.path("src/c"))
  place.write("src/c", "by_the_person_\n")
  fs.utimesSync(place.path("src/c"), atime, mtime)
  await finds(server, "by_the_person", ["src/c"], /narrowed/)

  await server.sh("mkdir -p .git; ln src/d .git/d")
  await server.sh("echo by_another_name >> .git/d")
  await finds(server, "by_another_name", ["src/d"])
  fs.linkSync(place.path("src/e"), place.path("filler/e"))
  place.write("filler/e", "by_a_hard_link\n")
  await finds(server, "by_a_hard_link", ["filler/e", "src/e"])
  await server.narrowed()
  place.write("filler/e", "by_that_link_again\n")
  await finds(server, "by_that_link_again", ["filler/e", "src/e"])

  const mapper = `import mmap, os, time
map = mmap.mmap(os.open("src/f", os.O_RDWR), 0)
while not os.path.exists("go"): time.sleep(0.02)
map[:11] = b"by_a_memmap"
open("written", "w").close()
time.sleep(600)`
  await server.ok("opencode_process_start", { command: `/usr/bin/python3 -c '${mapper}'` })
  await server.narrowed()
  place.write("go", "")
  await eventually("the write", () => place.exists("written"))
  await finds(server, "by_a_memmap", ["src/f"])
})

test("what the user changes without a report from the kernel is soon found", async (t) => {
  const server = await indexed(t, { a: "nothing\n", b: "nothing\n" })
  const { place } = server
  for (const [file, link] of [
    ["a", "brief"],
    ["b", "../outside"],
  ]) {
    fs.linkSync(place.path(file), place.path(link))
    place.write(link, "by_a_new_link\n")
  }
  fs.rmSync(place.path("brief"))
  await eventually(
    "both files",
    async () => (await server.grep("by_a_new_link")).files.length === 2,
  )
})

test("a file that is mounted from elsewhere is always searched", async (t) => {
  const place = new Place(t, { files: { settings: "", "../outside": "nothing\n" } })
  fill(place)
  const server = await searching(t, place, { launch: after("mount --bind ../outside settings") })
  await server.narrowed()
  place.write("../outside", "through_the_mount\n")
  await finds(server, "through_the_mount", ["settings"], /narrowed/)
})

test("no name hides a file", async (t) => {
  const names = [
    "😀",
    "e\u0301",
    "etc.",
    "...",
    " a ",
    "a\\",
    "**",
    "[a]",
    "{a,b}",
    "!a",
    "#a",
    "a\t",
  ]
  const files = names.flatMap((folder) => names.map((name) => `odd/${folder}/${name}`))
  const word = (file) => `oddly_named_${files.indexOf(file) % 3}`
  const server = await indexed(t, Object.fromEntries(files.map((file) => [file, word(file)])))
  for (const first of files.slice(0, 3)) {
    const wanted = files.filter((file) => word(file) === word(first))
    await finds(server, word(first), wanted.sort(), /narrowed/)
  }
})

test("a search is plain while the index cannot vouch for it", async (t) => {
  const files = { ".gitignore": "out/\n", "out/deep/made.js": "built_output\n", "a.js": "x = 1\n" }
  const place = new Place(t, { files })
  fill(place)
  const server = await searching(t, place)
  const halted = (change) => {
    process.kill(server.pid, "SIGSTOP")
    try {
      change()
    } finally {
      process.kill(server.pid, "SIGCONT")
    }
  }

  await t.test("before it is built", async () => {
    await finds(server, "lighthouse_beacon", ["filler/beacon.txt"], /plain.*no index/)
    await server.narrowed()
  })

  await t.test("for a pattern with no word, or one that most files have", async () => {
    await finds(server, "\\w = \\d", ["a.js"], /plain.*no word/)
    await finds(server, "padding\\d", [], /plain.*too many/)
  })

  await t.test("in an ignored folder", async () => {
    const { files, way } = await server.grep("built_output", { path: "out" })
    assert.deepEqual(files, ["out/deep/made.js"])
    assert.match(way, /plain.*not indexed/)
  })

  // A loaded machine may finish the new index first, so these look for its word in the log.
  const rebuilds = async (change, pattern, files) => {
    await server.narrowed()
    const builds = () => server.child.output.stderr.match(/index built/g)?.length
    const before = await eventually("the index", builds)
    halted(change)
    await finds(server, pattern, files)
    await eventually("a new index", () => builds() > before)
    await finds(server, pattern, files, /narrowed/)
  }

  await t.test("after an ignore file has changed", () =>
    rebuilds(() => place.write(".gitignore", ""), "built_output", ["out/deep/made.js"]),
  )

  await t.test("after more changes than the kernel keeps", () => {
    const most = Number(fs.readFileSync("/proc/sys/fs/inotify/max_queued_events", "utf8"))
    const flood = () => {
      for (let count = 0; count <= most; count++) {
        fs.utimesSync(place.path(`filler/${count % 2}/${count % 2}.txt`), count, count)
      }
      place.write("a.js", "lost_in_the_flood\n")
    }
    return rebuilds(flood, "lost_in_the_flood", ["a.js"])
  })
})

test("folders that got no watch are searched whole", async (t) => {
  // The search for secret files takes a watch for each folder first.
  const server = await indexed(t, {}, { launch: withWatches(14 + 8) })
  const names = fs.readdirSync(server.place.path("filler")).filter((name) => /^\d+$/.test(name))
  const files = names.map((name) => `filler/${name}/${name}.txt`).sort()
  for (const file of files) server.place.write(file, "in_every_folder\n")
  await finds(server, "in_every_folder", files, /narrowed/)
})

test("another file system in the project is searched whole", async (t) => {
  const place = new Place(t, { files: { "mounted/.keep": "" } })
  fill(place)
  const server = await searching(t, place, { launch: after("mount -t ramfs none mounted") })
  await server.narrowed()
  await server.sh("echo on_the_mount > mounted/file")
  await finds(server, "on_the_mount", ["mounted/file"], /narrowed/)
})

test("a file system that may not report changes gets no index", async (t) => {
  const place = new Place(t)
  fill(place, "../files")
  const launch = after(`mount -t ramfs none . && cp -r ../files/. '${place.root}'`)
  const server = await searching(t, place, { launch })
  await finds(server, "lighthouse_beacon", ["beacon.txt"], /plain/)
  await server.logs(/no search index: the file system may not report/)
})

test("a small project gets no index, however much it ignores", async (t) => {
  const place = new Place(t, { files: { ".gitignore": "filler\n", "a.js": "small_project\n" } })
  fill(place)
  const server = await searching(t, place)
  await finds(server, "small_project", ["a.js"], /plain/)
  await server.logs(/no search index: the project is small/)
})

test("the index goes when the searches stop, and comes back", async (t) => {
  const server = await indexed(t, {}, { env: { OPENCODE_MCP_THREAD_IDLE_SECONDS: "2" } })
  await server.logs(/search index dropped/)
  await finds(server, "lighthouse_beacon", ["filler/beacon.txt"], /plain.*no index/)
  await server.narrowed()
})

test("a project's threads share one index", async (t) => {
  const place = new Place(t, { env: { OPENCODE_MCP_LOG: "debug" } })
  fill(place)
  const daemon = await Daemon.start(t, { place })
  const log = () => daemon.child.output.stderr
  const [first, second] = [
    await daemon.begin(await daemon.claim()),
    await daemon.begin(await daemon.claim()),
  ]
  await first.ok("grep", { pattern: "lighthouse_beacon" })
  await eventually("the index", () => /index built/.test(log()))
  await second.ok("grep", { pattern: "lighthouse_beacon" })
  await eventually("a narrowed search", () => /narrowed search/.test(log()))
  assert.equal(log().match(/index built/g).length, 1)
})
