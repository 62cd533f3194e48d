// The files that git and OpenCode would obey outside the sandbox.
import assert from "node:assert/strict"
import fs from "node:fs"
import test from "node:test"
import { ALLOW_ALL, eventually, Place } from "../support/place.js"
import { patch, serve } from "../support/servers.js"
import { git, withoutNamespaces } from "./levels.js"

test("file tools always ask, whatever the rules allow", async (t) => {
  const server = await serve(t, { env: ALLOW_ALL, files: { a: "a\n", "opencode.json": "{}\n" } })
  git(server.place.root, "init", "-q")
  fs.symlinkSync(".git/hooks", server.place.path("alias"))
  for (const filePath of [
    ".git/config",
    ".git/hooks/pre-commit",
    "alias/post-commit",
    ".opencode/plugins/a.js",
    "opencode.jsonc",
    "sub/opencode.json",
  ]) {
    await server.reply(await server.asks("write", { filePath, content: "x" }, "edit"), "reject")
  }
  await server.reply(
    await server.asks(
      "apply_patch",
      patch("*** Update File: a", "*** Move to: .git/hooks/a"),
      "edit",
    ),
    "reject",
  )
  await server.reply(
    await server.asks(
      "edit",
      { filePath: "opencode.json", oldString: "{}", newString: "{ }" },
      "edit",
    ),
  )
  assert.equal(await server.sh("cat opencode.json"), "{ }\n")
  assert.equal(server.place.read("opencode.json"), "{ }\n")
})

for (const [name, launch] of [["with namespaces"], ["without namespaces", withoutNamespaces]]) {
  test(`commands cannot change them, ${name}`, async (t) => {
    const place = new Place(t, { env: ALLOW_ALL, files: { "opencode.json": "{}\n" } })
    git(place.root, "init", "-q")
    const server = await serve(t, { place, launch })
    const state = () => [
      place.read(".git/config"),
      place.read("opencode.json"),
      ...[".git/hooks/pre-commit", ".opencode/plugins/a.js", "opencode.jsonc"].map((file) =>
        place.exists(file),
      ),
    ]
    const attempts = [
      "git config core.fsmonitor 'touch ran'",
      "echo 'touch ran' > .git/hooks/pre-commit",
      "mkdir -p .opencode/plugins && echo x > .opencode/plugins/a.js",
      "echo x > opencode.jsonc",
      "echo x > new && mv new opencode.json",
      "cp -r .git copy && echo '[alias]' >> copy/config && mv .git old && mv copy .git",
    ]
    for (const round of [0, 1]) {
      const before = state()
      for (const command of attempts) {
        assert.match(
          (await server.ok("bash", { command: `rm -rf copy old; ${command}` })).text,
          /put back|Commands cannot change|resource busy/i,
          command,
        )
        assert.deepEqual(state(), before, command)
      }
      // The user's own change between commands stays. It also replaces the file that a mount
      // covered.
      git(place.root, "config", "user.name", `User ${round}`)
      assert.equal(await server.sh("git config user.name"), `User ${round}\n`)
    }

    await server.ok("bash", {
      command:
        "(until [ -e go ]; do sleep 0.05; done; echo x > opencode.jsonc; touch done) &>/dev/null &",
    })
    place.write("go", "")
    await eventually(
      "a background change to be put back",
      () => place.exists("done") && !place.exists("opencode.jsonc"),
    )
  })
}
