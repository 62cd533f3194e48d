// Each way of installing gives a binary that sets itself up and serves, with its sources gone.
import assert from "node:assert/strict"
import { execFileSync } from "node:child_process"
import fs from "node:fs"
import { homedir } from "node:os"
import path from "node:path"
import { test } from "node:test"
import { pathToFileURL } from "node:url"
import { output } from "../clients/support.js"
import { ALLOW_ALL, Place, packages, repository } from "../support/place.js"
import { serve } from "../support/servers.js"

const PROFILE = process.env.SHIPPING_PROFILE ?? "release"
/** All three build here, so that the dependencies are compiled once. */
const TARGET = path.join(repository, "target")
const SOURCE = `notioncode-shipping-${process.pid}`

function run(cwd, program, ...args) {
  const env = { ...process.env, CARGO_TARGET_DIR: TARGET }
  return execFileSync(program, args, {
    cwd,
    env,
    encoding: "utf8",
    stdio: ["ignore", "pipe", "pipe"],
  })
}

const newUser = (t) =>
  new Place(t, {
    files: { "a.txt": "one\n" },
    env: { ...ALLOW_ALL, OPENCODE_MCP_RUNTIME_DIR: undefined },
  })

function install(place, ...source) {
  const args = ["install", "--locked", "--profile", PROFILE, "--root", place.base, ...source]
  // Cargo takes all three copies for one package, and would hand back the binary that it built from
  // another.
  run(repository, "cargo", "clean", "--profile", PROFILE, "--package", "notioncode")
  assert.match(
    run(place.base, "sh", "-c", 'cargo "$@" 2>&1', "-", ...args),
    /Compiling.* notioncode v/,
  )
  return path.join(place.base, "bin/notioncode")
}

async function works(t, place, program) {
  await output(place, ["setup", "--from", packages], { program })
  await output(place, ["doctor"], { program })
  const server = await serve(t, {
    place,
    transport: "http",
    launch: ([, ...args]) => [program, ...args],
  })
  await server.ok("edit", { filePath: "a.txt", oldString: "one", newString: "two" })
  assert.equal(await server.sh("cat a.txt"), "two\n")
}

test("the release archive", async (t) => {
  const place = newUser(t)
  const folder = place.folder("download")
  run(repository, "scripts/package", folder)
  const name = `notioncode-${run(repository, "git", "rev-parse", "HEAD").trim()}`
  assert.equal(run(folder, "sha256sum", "--check", "SHA256SUMS"), `${name}.tar.gz: OK\n`)
  run(folder, "tar", "-xzf", `${name}.tar.gz`)
  assert.match(
    fs.readFileSync(path.join(folder, name, "THIRD-PARTY-LICENSES"), "utf8"),
    /libgit2\/COPYING/,
  )

  const program = path.join(folder, name, "notioncode")
  const needed = run(folder, "objdump", "-p", program).match(/(?<=NEEDED +)\S+/g)
  assert.deepEqual(
    needed.filter((library) => !/^(libc|libm|libgcc_s|ld-linux-x86-64)\.so/.test(library)),
    [],
  )
  await works(t, place, program)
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
  const version = run(repository, "cargo", "pkgid").trim().split(/[#@]/).at(-1)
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
