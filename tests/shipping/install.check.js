// Each way of installing gives a binary that serves, outside the checkout and with its sources gone.
import assert from "node:assert/strict"
import { execFileSync, spawnSync } from "node:child_process"
import fs from "node:fs"
import { homedir } from "node:os"
import path from "node:path"
import { test } from "node:test"
import { pathToFileURL } from "node:url"
import { output } from "../clients/support.js"
import { ALLOW_ALL, Place, packages, repository } from "../support/place.js"
import { serve } from "../support/servers.js"

/** Every build is made here, so that the dependencies are compiled once. */
const TARGET = path.join(repository, "target")
const SOURCE = `notioncode-shipping-${process.pid}`
const PYTHON_TOOLS = path.join(TARGET, "test-python/bin")
/** The second number of the version of Ubuntu 22.04's glibc, and of Debian 12's. */
const [UBUNTU_22_GLIBC, DEBIAN_12_GLIBC] = [35, 36]

function run(cwd, program, ...args) {
  const env = { ...process.env, CARGO_TARGET_DIR: TARGET }
  return execFileSync(program, args, {
    cwd,
    env,
    encoding: "utf8",
    stdio: ["ignore", "pipe", "pipe"],
  })
}

const version = run(repository, "cargo", "pkgid").trim().split(/[#@]/).at(-1)

/** It has the tests' runtime, unless `env` says otherwise. */
const newUser = (t, env) =>
  new Place(t, { files: { "a.txt": "one\n" }, env: { ...ALLOW_ALL, ...env } })

/** With the dev profile: only the packages are worth the minutes of a release build. */
function install(place, ...source) {
  const args = ["install", "--locked", "--profile", "dev", "--root", place.base, ...source]
  // Cargo takes all copies for one package, and would hand back what it built from another.
  run(repository, "cargo", "clean", "--profile", "dev", "--package", "notioncode")
  assert.match(
    run(place.base, "sh", "-c", 'cargo "$@" 2>&1', "-", ...args),
    /Compiling.* notioncode v/,
  )
  return path.join(place.base, "bin/notioncode")
}

/** `line` is the command that stands for `notioncode`. */
async function works(t, place, ...line) {
  const [program, ...first] = line
  await output(place, [...first, "setup", "--from", packages], { program })
  await output(place, [...first, "doctor", place.root], { program })
  const server = await serve(t, { place, launch: ([, ...args]) => [...line, ...args] })
  await server.ok("edit", { filePath: "a.txt", oldString: "one", newString: "two" })
  assert.equal(await server.sh("cat a.txt"), "two\n")
}

test("the packages", async (t) => {
  const folder = new Place(t).folder("download")
  run(repository, "scripts/package", folder)
  const find = (pattern) => fs.globSync(path.join(folder, pattern))
  const [wheel] = find("*.whl")
  const npmPackages = find("*.tgz")
  assert.equal(run(folder, "sha256sum", "--check", "SHA256SUMS").match(/: OK$/gm).length, 4)

  const commit = run(repository, "git", "rev-parse", "HEAD").trim()
  const name = `notioncode-${commit}-linux-${process.arch}`
  run(folder, "tar", "-xzf", `${name}.tar.gz`)
  const unpacked = path.join(folder, name, "notioncode")

  await t.test("the binary needs only glibc and libgcc, as old as Ubuntu 22.04's", () => {
    const headers = run(folder, "objdump", "-p", unpacked)
    const isOther = (library) => !/^(libc|libm|libgcc_s|ld-linux-[\w-]+)\.so/.test(library)
    assert.deepEqual(headers.match(/(?<=NEEDED +)\S+/g).filter(isOther), [])
    const needed = Math.max(...headers.match(/(?<=GLIBC_2\.)\d+/g))
    assert.match(wheel, new RegExp(`-manylinux_2_${needed}_`))
    // A newer system links newer symbols, which is why the workflow's packages come from Debian 12.
    const here = Number(process.report.getReport().header.glibcVersionRuntime.split(".")[1])
    assert.ok(needed <= (here > DEBIAN_12_GLIBC ? here : UBUNTU_22_GLIBC), `it needs 2.${needed}`)
  })

  await t.test("the archive", async (t) => {
    const licences = fs.readFileSync(path.join(folder, name, "THIRD-PARTY-LICENSES"), "utf8")
    assert.match(licences, /libgit2\/COPYING/)
    await works(t, newUser(t, { OPENCODE_MCP_RUNTIME_DIR: undefined }), unpacked)
  })

  await t.test("the wheel, by uvx, by uv tool and by pip", async (t) => {
    const place = newUser(t, { UV_OFFLINE: "1", UV_PYTHON: "/usr/bin/python3" })
    await works(t, place, path.join(PYTHON_TOOLS, "uvx"), "--from", wheel, "notioncode")
    await output(place, ["tool", "install", wheel], { program: path.join(PYTHON_TOOLS, "uv") })
    const byPip = ["install", "--no-index", "--target", place.folder("pip"), wheel]
    await output(place, byPip, { program: path.join(PYTHON_TOOLS, "pip") })
    for (const installed of ["home/.local/bin/notioncode", "pip/bin/notioncode"]) {
      const program = path.join(place.base, installed)
      assert.equal(await output(place, ["--version"], { program }), `notioncode ${version}\n`)
    }
  })

  const NPM = { npm_config_offline: "true", npm_config_ignore_scripts: "true" }
  async function installWithNpm(place, files) {
    const prefix = place.folder("npm")
    await output(place, ["install", "--global", "--prefix", prefix, ...files], { program: "npm" })
    return path.join(prefix, "bin/notioncode")
  }

  await t.test("the npm packages, by npx", async (t) => {
    const named = npmPackages.map((file) => `--package=${file}`)
    await works(t, newUser(t, NPM), "npx", "--yes", ...named, "notioncode")
  })

  await t.test("npm's launcher passes on signals and the exit status", async (t) => {
    const place = newUser(t, NPM)
    const program = await installWithNpm(place, npmPackages)
    assert.equal((await place.run(["no-such-command"], { program })).code, 2)
    const launch = ([, ...args]) => [program, ...args]
    const { child } = await serve(t, { place, transport: "http", launch })
    const [running] = JSON.parse(await output(place, ["status", "--json"])).standalone
    assert.equal(running.pid, child.pid)
    child.kill("SIGTERM")
    assert.equal((await child.ended).code, 0)
  })

  await t.test("npm's launcher names a missing package", async (t) => {
    const place = newUser(t, NPM)
    const program = await installWithNpm(place, find(`notioncode-${version}.tgz`))
    const { code, stderr } = await place.run(["--version"], { program })
    assert.equal(code, 1)
    assert.match(stderr, new RegExp(`notioncode-linux-${process.arch} is missing`))
  })
})

test("a build for macOS or Windows stops with one message, before any dependency", (t) => {
  const folder = new Place(t).folder("target")
  for (const target of ["aarch64-apple-darwin", "x86_64-pc-windows-msvc"]) {
    const args = ["build", "--locked", "--target", target, "--target-dir", folder]
    const { status, stderr } = spawnSync("cargo", args, { cwd: repository, encoding: "utf8" })
    assert.notEqual(status, 0)
    assert.deepEqual(stderr.match(/(?<=Compiling )\S+/g), ["notioncode"])
    assert.match(stderr, /^error: .*runs only on Linux.*WSL2/m)
  }
})

test("cargo install --git", async (t) => {
  const place = newUser(t)
  // A repository of its own, because cargo cannot fetch from a shallow clone.
  const source = place.folder(SOURCE)
  for (const file of run(repository, "git", "ls-files", "-z").split("\0").filter(Boolean)) {
    fs.cpSync(path.join(repository, file), path.join(source, file))
  }
  run(
    source,
    "sh",
    "-c",
    "git init -q && git add . && git -c user.name=test -c user.email=test@example.com commit -qm test",
  )
  const program = install(place, "--git", pathToFileURL(source).href)
  fs.rmSync(source, { recursive: true })
  for (const cache of ["db", "checkouts"]) {
    const folder = path.join(process.env.CARGO_HOME ?? path.join(homedir(), ".cargo"), "git", cache)
    const copy = fs.readdirSync(folder).find((name) => name.startsWith(`${SOURCE}-`))
    fs.rmSync(path.join(folder, copy), { recursive: true })
  }
  await works(t, place, program)
})

test("the crate", async (t) => {
  const place = newUser(t)
  const source = place.folder("crate")
  run(repository, "cargo", "package", "--locked", "--no-verify", "--allow-dirty")
  run(
    source,
    "tar",
    "-xzf",
    path.join(TARGET, `package/notioncode-${version}.crate`),
    "--strip-components=1",
    "--touch",
  )
  const program = install(place, "--path", source)
  fs.rmSync(source, { recursive: true })
  await works(t, place, program)
})
