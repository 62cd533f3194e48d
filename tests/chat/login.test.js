// The steps of `login` after the token, and `logout`.
import assert from "node:assert/strict"
import fs from "node:fs"
import path from "node:path"
import { test } from "node:test"
import { binary, eventually } from "../support/place.js"
import { setUp } from "./setting.js"

test("set-up in three steps", async (t) => {
  const env = { OPENCODE_NOTION_MCP_URL: undefined }
  const { place, notion, run } = await setUp(t, { login: false, env })
  const config = path.join(place.config, "config.toml")
  const account = path.join(place.config, "account.json")
  const plugin = path.join(place.home, ".config/opencode/opencode.json")
  const login = (flags, env) => run(["login", ...flags], { input: notion.token, env })

  await t.test("without a terminal nothing is installed, and what is left is named", async () => {
    assert.match(await login([]), /Install cloudflared.*notioncode plugin install/s)
    assert.deepEqual([place.exists(config), place.exists(plugin)], [false, false])
  })

  await t.test("a tunnel program is found, and not started yet", async () => {
    const folder = place.folder("programs")
    place.write(`${folder}/cloudflared`, `#!/bin/sh\n: >${folder}/ran\n`, { mode: 0o755 })
    assert.match(await login([], { PATH: folder }), /through cloudflared/)
    assert.ok(!place.exists(`${folder}/ran`))
  })

  await t.test("on a terminal it asks for the URL and offers the plugin", async () => {
    const child = place.start(["-qec", '"$PROGRAM" login --workspace "test space"', "/dev/null"], {
      program: "script",
      env: { PROGRAM: binary },
    })
    for (const [question, answer] of [
      ["Token:", notion.token],
      ["Public URL", "ftp://wrong"],
      ["must start with https://", " https://Code.example.com/ "],
      ["[Y/n]", ""],
    ]) {
      await eventually(question, () => child.output.stdout.includes(question))
      child.stdin.write(`${answer}\n`)
    }
    const { code, stdout } = await child.ended
    assert.deepEqual([code, /Next: run `opencode`/.test(stdout)], [0, true], stdout)
    assert.equal(place.read(config), 'public_url = "https://code.example.com/mcp"\n')
    assert.match(place.read(plugin), /notioncode\.ts/)
  })

  await t.test("a URL changes one line of the user's file, through a link", async () => {
    const real = path.join(place.folder("dotfiles"), "config.toml")
    fs.rmSync(config)
    fs.symlinkSync(real, config)
    const table = '\r\n[projects."/code"]\r\nnetwork = "off"\r\n'
    for (const [before, after] of [
      [table, `public_url = "https://new.example/mcp"\r\n${table}`],
      [
        "# Mine\nOPENCODE_NOTION_MCP_URL = 'https://old.example' # Old\n",
        '# Mine\nOPENCODE_NOTION_MCP_URL = "https://new.example/mcp" # Old\n',
      ],
    ]) {
      place.write(real, before)
      await login(["--public-url", "https://new.example"])
      assert.equal(place.read(real), after)
    }
    const flags = ["--public-url", "https://new.example"]
    assert.match(await login(flags, { OPENCODE_NOTION_MCP_URL: "https://a.example" }), /and wins/)
  })

  await t.test("a wrong URL is refused before anything is stored", async () => {
    assert.match(await run(["logout"]), /Logged out/)
    const args = ["login", "--public-url", "https://user:hunter2@new.example"]
    const { code, stderr } = await place.run(args, { input: notion.token })
    assert.deepEqual([code, stderr.includes("hunter2"), place.exists(account)], [1, false, false])
    assert.match(await run(["logout"]), /not logged in/)
  })

  await t.test("logout forgets a token that has expired, and says what is left", async () => {
    await login([])
    notion.token = "v03%3Aanother"
    assert.match(await run(["logout"]), /Logged out.*may still have a connection to https:\/\/new/s)
    assert.ok(!place.exists(account))
  })
})
