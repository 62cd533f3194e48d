// opencode_project_open, and the root's instructions for a thread that does not call it.
import assert from "node:assert/strict"
import { execSync } from "node:child_process"
import fs from "node:fs"
import { describe, test } from "node:test"
import { startDaemon } from "../daemon/support.js"
import { Place } from "../support/place.js"
import { serve } from "../support/servers.js"

const AUTO = { OPENCODE_MCP_POLICY: "auto" }
const SECRET = "canary-0123456789abcdef"
const COMMIT = "git init -qb trunk; git add -A; git -c user.name=A -c user.email=a@b.c commit -qm"

function sh(place, script) {
  execSync(script, { cwd: place.root, env: place.env, stdio: "pipe" })
}

async function brief(caller) {
  const reply = await caller.call("opencode_project_open")
  assert.deepEqual([reply.isError, reply.brief], [false, reply.text])
  assert.ok(Buffer.byteLength(reply.text) <= 8192)
  return reply.text
}

describe("the brief", { concurrency: 2 }, () => {
  test("has all that a model needs to start", async (t) => {
    const files = {
      "AGENTS.md": "\ufeffUse tabs.\r\nBe brief.\r\n",
      "CLAUDE.md": "Second choice.",
      "../home/.claude/CLAUDE.md": "Answer in French.",
      "../home/.claude/skills/unreadable/SKILL.md": "Out of reach.",
      ".claude/skills/release/SKILL.md": "How to release.",
      ".claude/skills/empty/notes.txt": "",
      "package.json": `\ufeff${JSON.stringify({ scripts: { test: "vitest run", lint: "x" } })}`,
      "pnpm-lock.yaml": "",
      "pyproject.toml": "[tool.pytest.ini_options]",
      "uv.lock": "",
      Makefile: "CC := cc\r\n.PHONY: check\r\ncheck: a.o\r\n\techo a: b\r\n%.o: %.c\r\n",
      "src/a.js": "",
      "src/two\nlines.js": "",
      "node_modules/left-pad/index.js": "",
    }
    const place = new Place(t, { files, env: { ...AUTO, OPENCODE_MCP_ALLOW_HOSTS: "a.example" } })
    sh(place, `${COMMIT} Begin; echo 1 > src/a.js; touch new.txt`)
    const server = await serve(t, { place })
    const { text } = await server.ok("glob", { pattern: "new.*" })
    assert.match(text, /new\.txt\n\nThe project's instructions \(AGENTS.md\):\nUse tabs/)
    const started = await server.ok("opencode_process_start", { command: "cat -u" })
    const shown = await brief(server)
    for (const part of [
      `Project: ${place.root}\nEdits and commands run at once. Sandbox:`,
      "Also allowed: a.example.",
      'branch trunk, last commit "Begin".\n M src/a.js\n?? new.txt\n',
      'src/: a.js "two\\nlines.js"',
      "pnpm run test # vitest run\npnpm run: lint\nuv run pytest\nmake: check\n",
      `${started.result.process_id}: cat -u`,
      ".claude/skills/: release\n",
      "The user's instructions:\nAnswer in French.",
      "(AGENTS.md):\nUse tabs.\nBe brief.",
    ])
      assert.ok(shown.includes(part), `${part} is not in ${shown}`)
    assert.doesNotMatch(shown, /Second choice|left-pad|unreadable/)
  })

  test("is cut fairly, and says how to get the rest", async (t) => {
    const files = {
      "CLAUDE.md": 'A "rule" é😀.\n'.repeat(50_000),
      "../home/.config/opencode/AGENTS.md": "w".repeat(100_000),
      "Cargo.toml": "",
    }
    for (let index = 0; index < 300; index++) files[`${"d".repeat(99)}${index}/file`] = ""
    const shown = await brief(await serve(t, { files }))
    assert.match(shown, /Use glob for the rest.*cargo test.*w{2000}.*Read CLAUDE.md for the rest/s)
    assert.ok(shown.split('"rule"').length > 90)
  })

  test("shows nothing that read would not", async (t) => {
    const files = {
      ".env": `API_KEY=${SECRET}\n# Kept\n`,
      "../outside.md": "Kept",
      "hid/a": "Kept",
    }
    const env = { OPENCODE_MCP_PERMISSIONS: '{"read":{"hid/*":"deny"}}' }
    const place = new Place(t, { files, env })
    place.write("CLAUDE.md", `The key is ${SECRET}.`)
    place.write("../Kept/Kept/SKILL.md", "")
    sh(place, `${COMMIT} ${SECRET}; echo Kept > .git/description`)
    sh(place, "ln -s ../Kept linked; mkdir .claude ~/.claude; ln -s ../../Kept .claude/skills")
    fs.symlinkSync(place.path("AGENTS.md"), `${place.home}/.claude/CLAUDE.md`)
    const server = await serve(t, { place })
    const targets = ["../outside.md", ".env", ".git/description", "hid/a", "AGENTS.md", "hid"]
    for (const make of [...targets.map((target) => `ln -s ${target}`), "ln .env", "mkfifo"]) {
      sh(place, `rm -f AGENTS.md; ${make} AGENTS.md`)
      const shown = await brief(server)
      assert.doesNotMatch(shown, /Kept|canary/, make)
      assert.match(shown, /\(CLAUDE.md\):\nThe key is \S/)
    }
    sh(
      place,
      "rm AGENTS.md; mkdir docs; echo Linked > docs/rules.md; ln -s docs/rules.md AGENTS.md",
    )
    assert.match(await brief(server), /\(AGENTS.md\):\nLinked/)
  })

  test("runs and obeys nothing that was planted in git", async (t) => {
    const files = { "app/a": "1", "other/b": "1", ".gitattributes": "* filter=trap" }
    const place = new Place(t, { files })
    const trap = place.write("../trap", `#!/bin/sh\ntouch ${place.base}/ran\n`, { mode: 0o755 })
    place.write("../elsewhere/app/private", "")
    sh(place, `${COMMIT} Begin; git checkout -q --detach; echo 2 | tee app/a other/b`)
    sh(place, `git config core.fsmonitor ${trap}; git config filter.trap.clean ${trap}`)
    sh(place, `git config core.worktree ${place.base}/elsewhere`)
    const index = place.read(".git/index", "hex")
    const server = await serve(t, { place, root: place.path("app") })
    assert.match(await brief(server), /detached at \w{10}, last commit "Begin".\n M a\nFiles:/)
    assert.deepEqual([place.exists("../ran"), place.read(".git/index", "hex")], [false, index])

    fs.truncateSync(place.path(".git/index"), 5 << 20)
    assert.match(await brief(server), /"Begin". Run `git status`/)
    sh(place, "rm .git/HEAD; mkfifo .git/HEAD")
    assert.match(await brief(server), /Files:\na$/)
  })

  test("each thread gets the root's instructions once, within its budget", async (t) => {
    const files = { "AGENTS.md": "Use tabs.", "sub/AGENTS.md": "Be kind.", "sub/a": "line\n" }
    files.big = `${"x".repeat(70)}\n`.repeat(1500)
    const daemon = await startDaemon(t, { files })
    const owner = await daemon.claim()
    const count = (...replies) =>
      replies.flatMap(({ text }) => text.match(/Use tabs/g) ?? []).length
    const read = (turn, filePath) => turn.ok("read", { filePath })

    const busy = await daemon.begin(owner)
    await busy.fails("read", { wrong: 1 }, /invalid arguments/)
    const replies = await Promise.all(["sub/a", "sub/a", "sub/a"].map((name) => read(busy, name)))
    assert.equal(count(...replies), 1)
    await busy.end()
    await busy.fails("opencode_project_open", {}, /turn has ended/)
    assert.equal(count(await read(await daemon.begin(owner, busy.scope.thread_id), "sub/a")), 0)

    const opened = await daemon.begin(owner)
    assert.match(await brief(opened), /Use tabs/)
    assert.equal(count(await read(opened, "sub/a")), 0)
    const direct = await daemon.begin(owner)
    assert.equal(count(await read(direct, "AGENTS.md"), await read(direct, "sub/a")), 1)

    daemon.place.write("AGENTS.md", "Use tabs.\n".repeat(5000))
    const { text, instructions } = await read(await daemon.begin(owner), "big")
    assert.ok(JSON.stringify(text).length <= 65536 && text.endsWith(instructions))
    assert.match(text, /offset=\d+.*Read AGENTS.md for the rest/s)
  })
})
