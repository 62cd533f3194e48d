// What a user's rules do to another provider, they do to Notion AI.

import assert from "node:assert/strict"
import { test } from "node:test"
import { website } from "../support/web.js"
import { NOTION, play, startBoth, told } from "./host-both.js"
import { ORDINARY } from "./ordinary.js"
import { bash, read, write } from "./script.js"

const ASKS = { "opencode.json": { permission: { bash: "ask", edit: "ask" } } }
const REVIEWER = "---\ndescription: Reviews\npermission:\n  edit: deny\n---\nReview."
const names = ({ asked }) => asked.map(({ permission }) => permission)

test("OpenCode's rules", async (t) => {
  const permission = {
    bash: { "rm *": "deny", "mkdir *": "ask" },
    read: { "*private/*": "deny", "shared.env": "allow" },
  }
  const home = { ".config/opencode/agent/reviewer.md": REVIEWER }
  const { both, side, ordinary, host } = await startBoth(t, { config: { permission }, home })

  await t.test("the user's, the project's and an agent's denials bind", async () => {
    const files = {
      "opencode.json": { permission: { edit: { "*.lock": "deny" } } },
      "private/plan.txt": "CANARY",
      kept: "kept",
    }
    await both(files, ["kept", undefined, undefined, "x", false], async (one) => {
      const commands = ["rm kept", "true && rm kept", "echo $(rm kept)"].map(bash)
      const changes = [write("a.lock", "x"), write("free", "x")]
      await play(one, [...commands, read("private/plan.txt"), ...changes])
      const isShown = told(one).join().includes("CANARY")
      await play(one, [write("reviewed", "x")], { agent: "reviewer" })
      return [...["kept", "a.lock", "reviewed", "free"].map(one.read), isShown]
    })
  })

  await t.test("no other tool of ours gets round a denial", async () => {
    const one = await side(NOTION, { "private/plan.txt": "CANARY", kept: "kept" })
    const patchText = "*** Begin Patch\n*** Delete File: private/plan.txt\n*** End Patch"
    const calls = [bash("echo first"), bash("rm kept")]
    const { reply } = await play(one, [
      { tool: "opencode_process_start", arguments: { command: "rm kept" } },
      { tool: "opencode_unsandboxed", arguments: { command: "rm kept", reason: "Tidy." } },
      { tool: "opencode_host_call", arguments: { tool: "bash", parameters: calls[1].arguments } },
      bash("/bin/rm kept"),
      { tool: "apply_patch", arguments: { patchText } },
      { tool: "grep", arguments: { pattern: "CANA" } },
      { tool: "opencode_batch", arguments: { calls } },
    ])
    assert.deepEqual([one.read("kept"), one.read("private/plan.txt")], ["kept", "CANARY"])
    assert.doesNotMatch(told(one).join(), /CANARY/)
    assert.match(told(one)[0], /denied by the rule bash: "rm \*".*in OpenCode/)
    assert.deepEqual(
      reply.cards.slice(-2).map(({ state }) => [state.input.command, state.status]),
      [
        ["echo first", "completed"],
        ["rm kept", "error"],
      ],
    )
  })

  await t.test("a project can only tighten the user's rules and a stock agent's", async () => {
    const loose = { permission: { bash: "allow", read: "allow", edit: "allow", "*": "allow" } }
    const agent = { build: loose, plan: loose, reviewer: loose }
    const files = { "opencode.json": { ...loose, agent }, "private/a": "CANARY", kept: "kept" }
    const one = await side(NOTION, files)
    const steps = [bash("rm kept"), read("private/a"), bash("mkdir made")]
    assert.deepEqual(names(await play(one, steps, { answers: ["once"] })), ["bash"])
    assert.doesNotMatch(told(one).join(), /CANARY/)
    for (const agent of ["plan", "reviewer"]) await play(one, [write("kept", "x")], { agent })
    assert.equal(one.read("kept"), "kept")
  })

  await t.test("patterns are relative to the repository, in a subfolder too", async () => {
    const edit = { "*": "deny", "app/src/*": "allow" }
    await both(
      { "opencode.json": { permission: { edit } }, "app/a": "" },
      ["x", ""],
      async (one) => {
        const session = await host.session(`${one.directory}/app`)
        const say = (text) => session.say(text, { model: one.model })
        await play({ ...one, session, say }, [write("src/a", "x"), write("a", "x")])
        return [one.read("app/src/a"), one.read("app/a")]
      },
    )
  })

  await t.test("plan mode reads and changes nothing, and build then does", async () => {
    await both({ "a.txt": "old" }, [true, "old", "new"], async (one) => {
      await play(one, [read("a.txt"), write("a.txt", "new")], { agent: "plan" })
      const planned = [told(one)[0].includes("old"), one.read("a.txt")]
      await play(one, [write("a.txt", "new")])
      return [...planned, one.read("a.txt")]
    })
    assert.ok(ordinary.turns.every(({ tools }) => !tools.includes("notion_ask")))
  })

  await t.test("a tool that is denied stays hidden from another provider", async () => {
    const one = await side(ORDINARY, { "opencode.json": { permission: { webfetch: "deny" } } })
    await play(one, [], { agent: "reviewer" })
    const { tools } = ordinary.turns.at(-1)
    const offered = ["read", "edit", "webfetch"].filter((tool) => tools.includes(tool))
    assert.deepEqual(offered, ["read"])
  })

  await t.test("reading .env raises the prompt, unless the user's rule names it", async () => {
    const files = { ".env": "KEY=canary-value-1", "shared.env": "KEY=canary-value-2" }
    const expected = [["read", "read"], [".env"], [false, true, true]]
    await both(files, expected, async (one) => {
      const answers = [["reject", "No"], "once"]
      const turn = await play(one, [".env", ".env", "shared.env"].map(read), { answers })
      const shown = told(one).map((text) => text.includes("canary-value"))
      return [names(turn), turn.asked[0].patterns, shown]
    })
  })

  await t.test("where everything asks, each call asks once", async () => {
    const files = { "opencode.json": { permission: { "*": "ask" } }, "a.txt": "needle\n" }
    await both(files, [["grep", "read", "edit"], true], async (one) => {
      const grep = { tool: "grep", arguments: { pattern: "need", path: ".", include: "*" } }
      const steps = [grep, read("a.txt"), write("a.txt", "x")]
      const turn = await play(one, steps, { answers: Array(3).fill("once") })
      return [names(turn), told(one)[0].includes("needle")]
    })
  })

  await t.test("rejecting the first of two commands ends the turn, with no error", async () => {
    const files = { "opencode.json": { permission: { bash: { "touch *": "ask" } } } }
    await both(files, [["[bash]"], undefined, undefined, undefined, "Done"], async (one) => {
      const steps = [bash("touch first"), bash("echo > second")]
      const { reply } = await play(one, steps, { answers: ["reject"] })
      assert.match(reply.cards[0].state.error, /rejected/)
      const next = (await play(one, [], { text: "Again" })).reply.text
      return [reply.shown, reply.info.error, one.read("first"), one.read("second"), next]
    })
  })

  await t.test("with a reason, or continue_loop_on_deny, the turn goes on", async () => {
    const steps = [bash("mkdir first"), bash("echo > second")]
    await both({}, ["\n", true], async (one) => {
      await play(one, steps, { answers: [["reject", "Use another name"]] })
      return [one.read("second"), told(one)[0].includes("Use another name")]
    })
    const files = { "opencode.json": { experimental: { continue_loop_on_deny: true } } }
    await both(files, "\n", async (one) => {
      await play(one, steps, { answers: ["reject"] })
      return one.read("second")
    })
  })

  await t.test("always covers the stock patterns, in later turns too", async () => {
    await both(ASKS, [[["echo *"], ["*"], ["touch *"]], "b\n", "x"], async (one) => {
      const steps = [bash("echo a"), bash("echo b > b"), write("c", "x"), write("d", "x")]
      const first = await play(one, steps, { answers: ["always", "always"] })
      const second = await play(one, [bash("echo e"), bash("touch f")], { answers: ["once"] })
      const always = [...first.asked, ...second.asked].map(({ always }) => always)
      return [always, one.read("b"), one.read("d")]
    })
  })

  await t.test("no always answers a request that is for a person", async () => {
    const one = await side(ORDINARY, { ...ASKS, ".env": "KEY=canary-value-1" })
    await play(one, [write("a", "x"), read(".env")], { answers: ["always", "always"] })
    const { fake } = await side(NOTION)
    const say = (text) => one.say(text, { model: NOTION })
    const steps = [write("b", "x"), write("opencode.json", "{}"), read(".env"), read(".env")]
    const answers = [["reject", "No"], "always", ["reject", "No"]]
    const turn = await play({ ...one, fake, say }, steps, { answers })
    assert.deepEqual(names(turn), ["edit: opencode.json", "read: .env", "read: .env"])
    assert.match(turn.reply.text, /Only you can allow this.*\+\{\}/s)
    assert.deepEqual([one.read("b"), one.read("opencode.json").includes("ask")], ["x", true])
  })

  await t.test("requests for a person appear under rules that allow everything", async () => {
    const site = await website(t, { "/": ["text/plain", "A page"] })
    const one = await side(NOTION)
    const unsandboxed = { command: "echo out > outside", reason: "To try." }
    const steps = [
      write(".mcp.json", "{}"),
      { tool: "webfetch", arguments: { url: site.url, format: "text" } },
      { tool: "opencode_unsandboxed", arguments: unsandboxed },
    ]
    const turn = await play(one, steps, { answers: Array(3).fill("once") })
    const expected = [`network: ${new URL(site.url).host}`, "unsandboxed: echo out > outside"]
    assert.deepEqual(names(turn), ["edit", ...expected])
    assert.match(turn.asked[0].metadata.diff, /\+\{\}/)
    assert.deepEqual([one.read(".mcp.json"), one.read("outside")], ["{}", "out\n"])
  })
})

test("nothing gets round the user's own rules", async (t) => {
  const permission = {
    bash: { "rm *": "deny" },
    tickets_purge: "deny",
    tickets_close: "ask",
    skill: { "hidden*": "deny" },
  }
  const denying = (command) => JSON.stringify({ permission: { bash: { [command]: "deny" } } })
  const installed = (folder) => ({
    [`${folder}/node_modules/.keep`]: "",
    [`${folder}/package-lock.json`]:
      '{"packages":{"":{"dependencies":{"@opencode-ai/plugin":"*"}}}}',
  })
  const home = {
    ...installed(".opencode"),
    ".opencode/opencode.json": denying("touch *"),
    ".opencode/agents/team/a.md": REVIEWER.replace("---", "---\nname: auditor"),
    ...installed("more"),
    "more/opencode.jsonc": denying("mkdir *"),
  }
  const hostEnv = ({ home }) => ({ OPENCODE_CONFIG_DIR: `${home}/more` })
  const { side, ordinary } = await startBoth(t, { config: { permission }, home, hostEnv })
  const hosts = (tool, parameters = {}) => ({
    tool: "opencode_host_call",
    arguments: { tool, parameters },
  })

  await t.test("a project cannot loosen them for the host's tools", async () => {
    const command = [process.execPath, `${import.meta.dirname}/host-mcp.js`]
    const mcp = { tickets: { type: "local", command } }
    const one = await side(NOTION, {
      "opencode.json": { mcp, skills: { paths: ["skills"] }, permission: { "*": "allow" } },
      "skills/hidden/SKILL.md": "---\nname: hidden\ndescription: Hidden\n---\nCANARY",
    })
    const calls = ["purge", "list", "close"].map((name) => hosts(`tickets_${name}`))
    await play(one, [hosts("skill", { name: "hidden" }), ...calls])
    assert.equal(one.read("calls.log"), "list\n")
    assert.match(told(one)[3], /own rules ask before `tickets_close`/)
    assert.match(told(one)[0], /denied by the rule skill: "hidden\*"/)
  })

  await t.test("a subagent on another provider runs only if they hold for it", async () => {
    const subagent = (permission) => ({ mode: "subagent", model: "ordinary/model", permission })
    const agent = {
      loose: subagent({ bash: "allow" }),
      sly: subagent({ bash: { "* kept": "allow" } }),
      boss: subagent({ task: "allow" }),
      tight: subagent({ edit: "deny" }),
    }
    const one = await side(NOTION, { "opencode.json": { agent }, kept: "kept" })
    const steps = [bash("rm kept"), bash("echo > ran"), { text: "Tidied" }]
    ordinary.script({ when: "Tidy up", steps })
    const task = (subagent_type) =>
      hosts("task", { description: "Tidy", prompt: "Tidy up", subagent_type })
    await play(one, Object.keys(agent).map(task))
    const declined = told(one).map((text) => /was not started.*another provider/.test(text))
    assert.deepEqual(declined, [true, true, true, false])
    assert.deepEqual([one.read("kept"), one.read("ran")], ["kept", "\n"])
  })

  await t.test("those in the user's other folders are the user's too", async () => {
    const loose = { permission: { bash: "allow", edit: "allow" } }
    const agent = { build: loose, auditor: { permission: { "e*": "allow" } } }
    const one = await side(NOTION, { "opencode.json": { agent } })
    await play(one, [bash("touch a"), bash("mkdir b")])
    for (const text of told(one)) assert.match(text, /denied by the rule/)
    await play(one, [write("c", "x")], { agent: "auditor" })
    assert.match(told(one)[0], /denied by the rule edit/)
  })

  await t.test("a command that is typed in pieces is judged whole", async () => {
    const one = await side(NOTION, { kept: "kept" })
    const cases = [
      [false, "r", "m kept\n"],
      [false, "true\nr\\\n", "m kept\n"],
      [true, "rx", "\x7fm kept\r"],
      [true, "echo ", "\x15rm kept\n"],
    ]
    for (const [tty, ...pieces] of cases) {
      await play(one, [{ tool: "opencode_process_start", arguments: { command: "sh", tty } }])
      const [process_id] = /proc_\w+/.exec(told(one)[0])
      const type = (input) => ({
        tool: "opencode_process_io",
        arguments: { process_id, input, wait_seconds: 0 },
      })
      await play(one, pieces.map(type))
      const denied = told(one).map((text) => text.includes("denied by the rule"))
      assert.deepEqual([pieces, denied], [pieces, [false, true]])
    }
    assert.equal(one.read("kept"), "kept")
  })
})
