// Every crate in the binary must have a licence that lets us ship it under ours.
import assert from "node:assert/strict"
import { execFileSync } from "node:child_process"
import { test } from "node:test"
import satisfies from "spdx-satisfies"
import { repository } from "../support/place.js"

const ALLOWED = [
  "Apache-2.0",
  "BSD-2-Clause",
  "BSD-3-Clause",
  "BSL-1.0",
  "ISC",
  "MIT",
  "Unicode-3.0",
  "Zlib",
]
/** MPL-2.0 binds only the crate's own files, which we do not change. */
const EXCEPTIONS = { "option-ext": ["MPL-2.0"] }

/** Older crates write `OR` as a slash. */
const isAllowed = ({ name, license }) =>
  Boolean(license) &&
  satisfies(license.replace(/ *\/ */g, " OR "), [...ALLOWED, ...(EXCEPTIONS[name] ?? [])])

test("every dependency's licence is allowed", () => {
  const args = [
    "metadata",
    "--locked",
    "--format-version",
    "1",
    "--filter-platform",
    "x86_64-unknown-linux-gnu",
  ]
  const { packages } = JSON.parse(
    execFileSync("cargo", args, { cwd: repository, maxBuffer: 1 << 28 }),
  )
  assert.ok(packages.some(({ name }) => name === "tokio"))
  assert.deepEqual(
    packages.filter((crate) => !isAllowed(crate)).map(({ name, license }) => `${name}: ${license}`),
    [],
  )
  for (const license of [null, "GPL-3.0-only", "MIT AND GPL-2.0-only", "MPL-2.0"]) {
    assert.equal(isAllowed({ name: "other", license }), false)
  }
})
