// Every test of the host again, on OpenCode's newest release.
import assert from "node:assert/strict"
import { execFileSync, spawnSync } from "node:child_process"
import fs from "node:fs"
import path from "node:path"
import { test } from "node:test"
import { Place } from "../support/place.js"

const USES_HOST = /from "[./a-z]*\/host(-both)?\.js"/

test("the newest OpenCode", (t) => {
  const folder = new Place(t).folder("newest")
  const npm = [
    "pack",
    "--silent",
    "--pack-destination",
    folder,
    "opencode-linux-x64-baseline@latest",
  ]
  const tarball = execFileSync("npm", npm, { encoding: "utf8" }).trim()
  execFileSync("tar", ["-xzf", path.join(folder, tarball), "-C", folder])
  t.diagnostic(tarball)

  const files = fs
    .globSync(path.join(import.meta.dirname, "../{chat,clients}/*.{test,check}.js"))
    .filter((file) => USES_HOST.test(fs.readFileSync(file, "utf8")))
  assert.ok(files.length >= 3)
  // With NODE_TEST_CONTEXT, the inner runner would run nothing.
  const { NODE_TEST_CONTEXT: _, ...env } = process.env
  env.NOTIONCODE_TEST_HOST = path.join(folder, "package/bin/opencode")
  const run = ["--test", "--test-reporter=spec", "--test-concurrency=2", ...files]
  const { status, stdout } = spawnSync(process.execPath, run, { env, encoding: "utf8" })
  assert.equal(status, 0, stdout)
  assert.match(stdout, /^ℹ pass [1-9]/m)
})
