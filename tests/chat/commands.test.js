// `login`, `models` and `plugin`.
import assert from "node:assert/strict"
import fs from "node:fs"
import path from "node:path"
import { test } from "node:test"
import { FREE_SPACE, SPACE } from "../notion/fake-web.js"
import { ALLOW_ALL, binary, descendants, eventually } from "../support/place.js"
import { Daemon, serve } from "../support/servers.js"
import { Owner, setUp } from "./setting.js"

test("setting chat up", async (t) => {
  const setting = await setUp(t, { login: false })
  const { place, notion, run } = setting
  const account = path.join(place.config, "account.json")
  const config = path.join(place.home, ".config/opencode/opencode.jsonc")
  const stored = () => JSON.parse(place.read(account))
  const fails = async (args, words, options) => {
    const { code, stderr } = await place.run(args, options)
    assert.equal(code, 1)
    assert.match(stderr, words)
  }
  const start = ["plugin", "start", "owner", place.root]
  const setOptions = (options) =>
    place.write(config, JSON.stringify({ plugin: [["./notioncode.ts", options]] }))

  await t.test("a token that Notion refuses is not stored", async () => {
    await fails(["models"], /not logged in.*notioncode login/)
    await fails(["login"], /no longer accepts/, { input: "stale" })
    await fails(["login"], /not a Notion token/, { input: "\n" })
    await fails(["login", "--workspace", "Nowhere"], /one of: Test Space, Private/, {
      input: notion.token,
    })
    assert.ok(!place.exists(account))
  })

  await t.test(
    "on a terminal the token is not echoed, and the user picks a workspace",
    async () => {
      const child = place.start(["-qec", '"$PROGRAM" login --no-plugin', "/dev/null"], {
        program: "script",
        env: { PROGRAM: binary },
      })
      await eventually("the prompt", () => child.output.stdout.includes("Token:"))
      const terminal = await eventually("echo to be off", async () => {
        const { pid } = descendants(child.pid).find(({ name }) => name === "notioncode")
        const { stdout } = await place.run(["-a", "-F", fs.readlinkSync(`/proc/${pid}/fd/0`)], {
          program: "stty",
        })
        return stdout.includes("-echo ") && child.stdin
      })
      terminal.write(`${notion.token}\n`)
      await eventually("the list", () => child.output.stdout.includes("Workspace [1]:"))
      terminal.write("2\n")
      const { code, stdout } = await child.ended
      assert.deepEqual(
        [code, stored().space_id, stdout.includes(notion.token)],
        [0, FREE_SPACE, false],
      )
    },
  )

  await t.test("a pasted header is stored privately, with the likeliest workspace", async () => {
    const said = await run(["login"], {
      input: `\ufeffCookie: a=1; token_v2=${notion.token}; b=2\r\n`,
    })
    assert.match(said, /Test User in Test Space.*may breach Notion's terms/s)
    assert.deepEqual(stored(), { token_v2: notion.token, space_id: SPACE })
    assert.equal(fs.statSync(account).mode & 0o777, 0o600)
  })

  await t.test("models lists the account's, or else the shipped ones", async () => {
    const live = await run(["models"])
    assert.match(live, /^gpt-5.6-sol +GPT-5.6 Sol \(medium, high\)$/m)
    assert.ok((await run(["models", "--all"])).length > live.length)
    notion.fail("getAvailableModels", { status: 400 })
    const shipped = JSON.parse(await run(["models", "--json"]))
    assert.ok(!shipped.live && shipped.models.length > 0)
  })

  await t.test(
    "installing and removing the plugin leaves the user's settings and comments",
    async () => {
      const before = '{\r\n  // Mine\r\n  "model": "a/b",\r\n}\r\n'
      place.write(config, before)
      await run(["plugin", "install"])
      assert.match(place.read(config), /\/\/ Mine\r\n.*notioncode\.ts/s)
      await run(["plugin", "uninstall"])
      assert.deepEqual(
        [place.read(config), fs.readdirSync(path.dirname(config))],
        [before, ["opencode.jsonc"]],
      )
    },
  )

  await t.test("a start that cannot work says why, and leaves no daemon", async () => {
    await fails(start, /needs a public URL/, { env: { OPENCODE_NOTION_MCP_URL: "" } })
    for (const [options, words] of [
      [{ aproval: "ask" }, /`aproval`.*unknown/],
      [{ approval: true }, /must be "ask" or "allow"/],
      [{ autoSetup: false, runtimeDir: "empty" }, /Run `notioncode setup`/],
      [{ accountFile: place.path("account.json") }, /overlaps the Notion account file/],
    ]) {
      setOptions(options)
      await fails(start, words)
    }
    assert.equal(Daemon.find(place), undefined)
  })

  await t.test(
    "options act as settings, and includeUnlistedModels shows the whole registry",
    async () => {
      const list = async (options) => {
        setOptions(options)
        return (await (await (await Owner.start(setting)).post("chat_models")).json()).models
      }
      const [few, all] = [
        await list({}),
        await list({ includeUnlistedModels: true, model: "brand-new" }),
      ]
      assert.ok(Object.keys(all).length > Object.keys(few).length)
      assert.equal(all.chat.name, "Notion AI (Brand New)")
    },
  )

  await t.test(
    "an account file in a readable folder stays out of reach, and its token off the record",
    async (t) => {
      const folder = place.folder("readable")
      place.write(`${folder}/other`, "open")
      fs.copyFileSync(account, `${folder}/account.json`)
      const env = {
        ...ALLOW_ALL,
        OPENCODE_MCP_ALLOW_READ: folder,
        NOTION_ACCOUNT_FILE: `${folder}/account.json`,
      }
      const server = await serve(t, { place, env })
      const output = await server.sh(
        `cat ${folder}/other ${folder}/account.json; true ${notion.token}`,
      )
      assert.ok(output.includes("open") && !output.includes(notion.token), output)
      const log = await eventually(
        "the record",
        async () => /true .*/.exec(await run(["log", "--json"]))?.[0],
      )
      assert.match(log, /^true \[secret\]/)
    },
  )
})
