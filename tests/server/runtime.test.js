// Setup, and the verification that stands before every job.
import assert from "node:assert/strict"
import { execFileSync } from "node:child_process"
import fs from "node:fs"
import path from "node:path"
import test from "node:test"
import { ALLOW_ALL, eventually, gone, Place, packages } from "../support/place.js"
import { serve } from "../support/servers.js"

const installed = (dir) =>
  fs
    .readdirSync(dir)
    .filter((name) => /^runtime-\w+$/.test(name))
    .map((name) => path.join(dir, name))

function emptyRuntime(t) {
  const place = new Place(t, { files: { a: "hello\n" }, env: ALLOW_ALL })
  place.env.OPENCODE_MCP_RUNTIME_DIR = place.folder("runtime")
  return [place, place.env.OPENCODE_MCP_RUNTIME_DIR]
}

function flipByte(file) {
  const bytes = fs.readFileSync(file)
  const { atime, mtime } = fs.statSync(file)
  bytes[bytes.length >> 1] ^= 1
  fs.writeFileSync(file, bytes)
  fs.utimesSync(file, atime, mtime)
}

test("setup and verification", async (t) => {
  const [place, dir] = emptyRuntime(t)
  const setup = () => place.start(["setup", "--from", packages])
  const assertRefused = async (words, env) => {
    for (const transport of [[], ["--http"]]) {
      const { code, stdout, stderr } = await place.run(["serve", place.root, ...transport], { env })
      assert.deepEqual([code, stdout], [1, ""])
      assert.match(stderr, words)
    }
  }

  await t.test("a package that is not the pinned one installs nothing", async () => {
    const altered = place.folder("altered")
    fs.cpSync(packages, altered, { recursive: true })
    for (const name of fs.readdirSync(altered)) flipByte(path.join(altered, name))
    for (const [from, words] of [
      [altered, /integrity|hash/],
      [place.folder("empty"), /\.tgz/],
    ]) {
      const { code, stderr } = await place.run(["setup", "--from", from])
      assert.deepEqual([code, installed(dir)], [1, []])
      assert.match(stderr, words)
    }
  })

  await t.test("with neither ripgrep nor cargo, it names the system package", async () => {
    const env = { PATH: place.folder("empty"), OPENCODE_MCP_RUNTIME_DIR: place.folder("bare") }
    const { code, stderr } = await place.run(["setup", "--from", packages], { env })
    assert.deepEqual([code, stderr.includes("apt install ripgrep")], [1, true])
  })

  await t.test("it is safe to interrupt, and to run twice at once", async () => {
    // OpenCode's package is a pipe that gives nothing, so setup stops there, with Bun staged.
    const stalling = place.folder("stalling")
    for (const name of fs.readdirSync(packages)) {
      if (name.startsWith("opencode-")) execFileSync("mkfifo", [path.join(stalling, name)])
      else fs.symlinkSync(path.join(packages, name), path.join(stalling, name))
    }
    const interrupted = place.start(["setup", "--from", stalling])
    const isStaged = (name) => path.basename(name) === "bun"
    await eventually("Bun", () => fs.readdirSync(dir, { recursive: true }).some(isStaged), 120)
    interrupted.kill("SIGKILL")
    assert.equal((await interrupted.ended).signal, "SIGKILL")
    assert.deepEqual(installed(dir), [])
    const both = await Promise.all([setup().ended, setup().ended])
    assert.deepEqual(
      both.map(({ code }) => code),
      [0, 0],
    )
    assert.deepEqual(
      [both.filter(({ stderr }) => stderr.includes("linking")).length, installed(dir).length],
      [1, 1],
    )
  })

  await t.test("serving then needs no Node, npm, ripgrep on PATH or network", async (t) => {
    const launch = (line) => ["/usr/bin/unshare", "-Urn", ...line]
    const server = await serve(t, { place, env: { PATH: place.folder("empty") }, launch })
    assert.match((await server.ok("grep", { pattern: "hello" })).text, /Line 1: hello/)
    assert.equal((await server.ok("glob", { pattern: "*" })).text, place.path("a"))
    await server.client.close()
  })

  await t.test("a changed, missing or added file is refused, with the repair", async () => {
    const [folder] = installed(dir)
    const files = fs
      .readdirSync(folder, { recursive: true })
      .map((name) => path.join(folder, name))
      .filter((file) => fs.statSync(file).isFile())
    assert.ok(files.length > 5)
    for (const file of files) {
      flipByte(file)
      await assertRefused(/damaged.*notioncode setup/)
      flipByte(file)
    }
    fs.renameSync(path.join(folder, "worker/web.js"), path.join(place.base, "web.js"))
    await assertRefused(/web\.js.*notioncode setup/)
    fs.renameSync(path.join(place.base, "web.js"), path.join(folder, "worker/web.js"))
    fs.writeFileSync(path.join(folder, "worker/bunfig.toml"), "")
    await assertRefused(/bunfig\.toml.*notioncode setup/)
  })

  await t.test(
    "setup repairs it, and damage under a running server stops the next worker",
    async (t) => {
      assert.equal((await setup().ended).code, 0)
      const server = await serve(t, { place })
      await server.sh("true")
      flipByte(path.join(installed(dir)[0], "worker/main.js"))
      const worker = await server.workerPid()
      process.kill(worker, "SIGKILL")
      await gone(worker)
      await server.call("bash", { command: "true" })
      await server.fails("bash", { command: "touch ran" }, /damaged.*notioncode setup/)
      assert.equal(place.exists("ran"), false)
      flipByte(path.join(installed(dir)[0], "worker/main.js"))
    },
  )

  await t.test("another Bun must be the pinned version", async (t) => {
    const other = place.write("../other/bun", "#!/bin/sh\necho 1.2.0\n", { mode: 0o755 })
    await assertRefused(/1\.2\.0.*OPENCODE_MCP_BUN/s, { OPENCODE_MCP_BUN: other })
    fs.copyFileSync(path.join(installed(dir)[0], "bun"), other)
    const server = await serve(t, { place, env: { OPENCODE_MCP_BUN: other } })
    await server.sh("true")
    assert.equal(fs.readlinkSync(`/proc/${await server.workerPid()}/exe`), other)
  })

  await t.test("a source checkout at another commit is refused, and left alone", async () => {
    const checkout = path.dirname(place.write("../checkout/package.json", "{}"))
    place.write("../checkout/packages/opencode/package.json", "{}")
    const git = (...args) =>
      execFileSync("git", ["-c", "user.name=t", "-c", "user.email=t@example.com", ...args], {
        cwd: checkout,
      }).toString()
    for (const args of [
      ["init", "-q"],
      ["add", "."],
      ["commit", "-qm", "other"],
    ])
      git(...args)
    await assertRefused(new RegExp(`${git("rev-parse", "HEAD").slice(0, 7)}.*git`, "s"), {
      OPENCODE_MCP_RUNTIME_DIR: checkout,
    })
    assert.equal(git("status", "--porcelain", "--ignored"), "")
  })
})

test("serve installs the runtime itself with npm, answering initialize meanwhile", async (t) => {
  const [place, dir] = emptyRuntime(t)
  // The real npm, with the user's own registry and proxy settings, held back until the client has
  // connected.
  const npm = execFileSync("sh", ["-c", "command -v npm"]).toString().trim()
  const wrapper = `#!/bin/sh\nuntil [ -e '${place.base}/go' ]; do sleep 0.05; done\nHOME='${process.env.HOME}' exec '${npm}' "$@"\n`
  const PATH = `${path.dirname(place.write("../bin/npm", wrapper, { mode: 0o755 }))}:${process.env.PATH}`
  const server = await serve(t, {
    place,
    env: {
      ...process.env,
      ...place.env,
      PATH,
      XDG_STATE_HOME: undefined,
      XDG_CONFIG_HOME: undefined,
    },
  })
  assert.deepEqual([server.client.getServerVersion().name, installed(dir)], ["notioncode", []])
  place.write("../go", "")
  assert.match((await server.call("read", { filePath: "a" }, { timeout: 600000 })).text, /1: hello/)
})
