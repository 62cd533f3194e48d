// What the model is told on the real OpenCode: Notion AI against an ordinary provider.

import assert from "node:assert/strict"
import { execFileSync } from "node:child_process"
import path from "node:path"
import { test } from "node:test"
import { Session } from "../chat/host.js"
import { NOTION, startBoth } from "../chat/host-both.js"
import { ORDINARY } from "../chat/ordinary.js"
import { file } from "../chat/script.js"
import { PNG } from "../support/web.js"

const skill = (name, body) => `---\nname: ${name}\ndescription: About ${name}\n---\n${body}\n`
const count = (text, word) => text.split(word).length - 1

/** All that the model has been given in the conversation of its last turn. */
function held({ fake, isNotion }) {
  const last = fake.turns.at(-1)
  const turns = isNotion ? fake.turns.filter((it) => it.conversation === last.conversation) : [last]
  return turns.map(({ text }) => text).join("\n")
}

/** How many times the model has been given each word. */
function counts(side, words) {
  return Object.fromEntries(words.map((word) => [word, count(held(side), word)]))
}

async function exchange(side, message, reply = "Fine", fields = {}) {
  side.fake.script({ steps: [{ text: reply }] })
  const answer = await side.say(message, fields)
  assert.equal(answer.shown.at(-1), reply, answer.text)
  return answer
}

const HOME = {
  ".config/opencode/AGENTS.md": "GLOBAL_RULE\n",
  ".config/opencode/skills/mine/SKILL.md": skill("mine", "MY_SKILL_BODY"),
}
const SECRET = "sk-live-4f9a1c77be20d3e8"
const PROJECT = {
  "AGENTS.md": "\ufeffROOT_RULE\r\n",
  "docs/style guide.md": "LISTED_RULE",
  "skills/deploy/SKILL.md": skill("deploy", "Push it"),
  "a.txt": "FILE_TEXT",
  ".env": `API_KEY=${SECRET}\n`,
  "opencode.json": {
    instructions: ["docs/*.md"],
    skills: { paths: ["skills"] },
    compaction: { tail_turns: 0 },
    agent: {
      pirate: { mode: "primary", prompt: "You are AGENT_PROMPT." },
      alone: { mode: "primary", permission: { task: "deny", skill: "deny" } },
    },
  },
}

test("the model's context", async (t) => {
  const { place, notion, ordinary, host, run, side, both } = await startBoth(t, { home: HOME })
  const modelConfiguration = { supportedReasoningEfforts: ["medium", "high"] }
  notion.models.push({ model: "opal-quince-medium", workflow: {}, modelConfiguration })
  // Opening a project takes seconds, so the cases share one for each model.
  const projects = new Map()
  for (const model of [ORDINARY, NOTION]) projects.set(model, await side(model, PROJECT))
  /** A session of this project, with this model. */
  const talk = (project, session, model) => {
    const isNotion = model === NOTION
    const say = (text, fields) => session.say(text, { agent: "build", model, ...fields })
    return { ...project, session, model, isNotion, fake: isNotion ? notion : ordinary, say }
  }
  const begin = async (model) => {
    const project = projects.get(model)
    return talk(project, await host.session(project.directory), model)
  }
  const switched = (one, model) => talk(one, one.session, model)
  const alike = async (expected, run) => {
    for (const model of projects.keys()) {
      const outcome = await run(await begin(model))
      assert.deepEqual({ [model.providerID]: outcome }, { [model.providerID]: expected })
    }
  }
  /** Both models must hold each word so many times once `run` is over. */
  const holds = (expected, run) =>
    alike(expected, async (one) => counts((await run(one)) ?? one, Object.keys(expected)))

  await t.test("instructions, skills and an agent's prompt are given once", () => {
    const words = ["GLOBAL_RULE", "ROOT_RULE", "LISTED_RULE", "AGENT_PROMPT", "PER_MESSAGE"]
    const expected = [...words, "About deploy", "About mine"].map((word) => [word, 1])
    return holds(Object.fromEntries(expected), async (one) => {
      const fields = { agent: "pirate", system: "PER_MESSAGE" }
      one.fake.script({ steps: [{ tool: "bash", arguments: { command: "true" } }, { text: "Ok" }] })
      await one.say("First", fields)
      assert.doesNotMatch(JSON.stringify(one.fake.turns.at(-1).results), /ROOT_RULE/)
      await exchange(one, "Second", "Fine", fields)
    })
  })

  await t.test("changed instructions and another agent's prompt go with the next turn", () => {
    return holds({ NEW_RULE: 1, AGENT_PROMPT: 1 }, async (one) => {
      await exchange(one, "First")
      place.write(path.join(one.directory, "AGENTS.md"), "NEW_RULE")
      await exchange(one, "Second", "Fine", { agent: "pirate" })
      await exchange(one, "Third")
      if (one.isNotion) assert.match(notion.turns.at(-1).text, /<agent> section no longer holds/)
      else await exchange(one, "Fourth", "Fine", { agent: "pirate" })
    })
  })

  await t.test("plan mode's reminders are given", async () => {
    await holds({ "Plan mode ACTIVE": 1 }, async (one) => {
      await exchange(one, "Plan", "A plan", { agent: "plan" })
    })
    await holds({ "changed from plan to build": 1 }, async (one) => {
      await exchange(one, "Plan", "A plan", { agent: "plan" })
      await exchange(one, "Go")
    })
  })

  await t.test("turns with another provider and !command are given once", () => {
    const expected = { BEFORE: 1, ELSEWHERE: 1, THEIR_REPLY: 1, FILE_TEXT: 1, SHELL_42: 1 }
    return holds(expected, async (one) => {
      await exchange(one, "BEFORE")
      const read = { tool: "read", arguments: { filePath: path.join(one.directory, "a.txt") } }
      ordinary.script({ steps: [read, { text: "THEIR_REPLY" }] })
      await one.say("ELSEWHERE", { model: ORDINARY })
      const command = "echo SHELL_$((6 * 7))"
      await one.session.call("/shell", { agent: "build", model: one.model, command })
      await exchange(one, "Explain")
      await exchange(one, "And then")
    })
  })

  await t.test("a fork has what came before it, and not what came after", () =>
    holds({ THE_TASK: 1, THE_REPLY: 1, LATER: 0 }, async (one) => {
      await exchange(one, "THE_TASK", "THE_REPLY")
      const { info } = await exchange(one, "LATER")
      const { id } = await one.session.call("/fork", { messageID: info.parentID })
      const fork = new Session(host, id, one.directory)
      await exchange(talk(one, fork, one.model), "Go on")
    }),
  )

  await t.test("after /undo the file is back, and the turn no longer counts", () =>
    alike({ text: "FILE_TEXT", counts: false, keeps: true }, async (one) => {
      await exchange(one, "KEPT")
      const filePath = path.join(one.directory, "a.txt")
      one.fake.script({
        steps: [{ tool: "bash", arguments: { command: `echo new >${filePath}` } }],
      })
      const { info } = await one.say("MISTAKE")
      assert.equal(one.read("a.txt"), "new\n")
      await one.session.call("/revert", { messageID: info.parentID })
      await exchange(one, "Instead")
      await exchange(one, "More")
      const undone = [...held(one).matchAll(/<undone>.*?<\/undone>/gs)].join()
      const stands = (word) => count(held(one), word) > 2 * count(undone, word)
      return { text: one.read("a.txt"), counts: stands("MISTAKE"), keeps: stands("KEPT") }
    }),
  )

  await t.test("a message that failed is there for `try again`", () =>
    holds({ THE_TASK: 1, GLOBAL_RULE: 1, "notioncode login": 0 }, async (one) => {
      const files = [file("shot.png", "image/png", PNG)]
      if (one.isNotion) notion.token = "v03%3Aa-new-cookie"
      else ordinary.refuseNext()
      assert.ok((await one.say("THE_TASK", { files })).info.error)
      await run(["login"], { input: notion.token })
      await exchange(one, "try again")
      if (one.isNotion) assert.equal(notion.turns.at(-1).attachments[0].name, "shot.png")
    }),
  )

  await t.test("/compact makes a real summary, from which either provider goes on", async () => {
    for (const next of [ORDINARY, NOTION]) {
      await holds({ THE_SUMMARY: 1, THE_DETAIL: 0, GLOBAL_RULE: 1 }, async (one) => {
        await exchange(one, "THE_DETAIL")
        one.fake.script({ steps: [{ text: "THE_SUMMARY" }] })
        await one.session.call("/summarize", one.model)
        assert.equal((await one.session.last()).text, "THE_SUMMARY")
        assert.match(one.fake.turns.at(-1).text, /summar.*THE_DETAIL/s)
        const after = switched(one, next)
        await exchange(after, "Go on")
        await exchange(after, "And on")
        return after
      })
    }
  })

  await t.test("the compaction agent's own model writes the summary", () => {
    const config = { agent: { compaction: { model: "ordinary/model" } } }
    return both({ "opencode.json": config }, 1, async (one) => {
      await exchange(one, "Start")
      ordinary.script({ steps: [{ text: "THEIR_SUMMARY" }] })
      await one.session.call("/summarize", one.model)
      await exchange(one, "Go on")
      return count(held(one), "THEIR_SUMMARY")
    })
  })

  await t.test("a configured model that the account lacks is an error", () =>
    alike({ failed: true, turns: 0 }, async (one) => {
      const { providerID } = one.model
      const config = JSON.stringify({ model: `${providerID}/claude-fable-5.1` })
      const { session, directory } = await side(one.model, { "opencode.json": config })
      const before = one.fake.turns.length
      const reply = await session.say("Hello", { agent: "build" }).catch((error) => ({ error }))
      if (one.isNotion) assert.match(reply.text, /`claude-fable-5.1`.*does not offer it/)
      await host.dispose(directory)
      return {
        failed: Boolean(reply.error ?? reply.info.error),
        turns: one.fake.turns.length - before,
      }
    }),
  )

  await t.test(
    "Notion gets the brief when it changes, and no word of a tool it lacks",
    async () => {
      const one = await begin(NOTION)
      const agent = "alone"
      execFileSync("git", ["-C", one.directory, "symbolic-ref", "HEAD", "refs/heads/first-branch"])
      const mention = [{ type: "agent", name: "explore" }]
      const { text } = await exchange(one, "@explore find it", "Fine", { agent, files: mention })
      assert.match(text, /cannot start the `explore` subagent/)
      assert.match(held(one), /opencode_batch.*first-branch/s)
      assert.doesNotMatch(held(one), /(task|skill) tool|You are opencode|powered by/i)
      await exchange(one, "Again", "Fine", { agent })
      assert.equal(count(held(one), "first-branch"), 1)
      execFileSync("git", ["-C", one.directory, "symbolic-ref", "HEAD", "refs/heads/next-branch"])
      await exchange(one, "Again", "Fine", { agent })
      assert.match(notion.turns.at(-1).text, /next-branch/)
    },
  )

  await t.test("a long record is cut in the middle, says so, and holds no secret", async () => {
    const one = await begin(NOTION)
    for (const word of ["THE_TASK", "second", "third", "THE_LATEST"])
      await exchange(switched(one, ORDINARY), `${word} ${"long ".repeat(6000)}`)
    const command = `cat .env ${place.state}/control-token`
    await one.session.call("/shell", { agent: "build", model: ORDINARY, command })
    assert.match((await exchange(one, "Go on")).text, /shortened record.*64 KiB/)
    assert.match(held(one), /THE_TASK.*left out.*THE_LATEST.*API_KEY=.*Go on$/s)
    assert.ok(held(one).length < 80_000)
    assert.deepEqual(Object.values(counts(one, [SECRET, place.token("control-token")])), [0, 0])
  })

  await t.test("a file that Notion refuses does not bar the next message", async () => {
    const one = await begin(NOTION)
    const files = [file("a.mp3", "audio/mpeg", "sound"), file("b.png", "image/png", PNG)]
    assert.match((await one.say("THE_TASK", { files })).text, /Cannot attach `a.mp3`/)
    assert.match((await exchange(one, "Do without")).text, /`a.mp3`, from an earlier message/)
    const { text, attachments } = notion.turns.at(-1)
    assert.deepEqual([count(text, "THE_TASK"), attachments.map(({ name }) => name)], [1, ["b.png"]])
  })

  await t.test("an empty or failed summary leaves the session as it was", async () => {
    const one = await begin(NOTION)
    await exchange(one, "THE_DETAIL")
    notion.script({ steps: [{ thinking: "Hm" }] })
    await one.session.call("/summarize", NOTION)
    assert.match((await one.session.last()).text, /Notion gave no summary/)
    await exchange(one, "Go on")
    assert.equal(notion.turns.at(-1).conversation, notion.turns.at(-3).conversation)
  })

  await t.test("the picker has the registry's names, and the default's efforts", async () => {
    const one = await begin(NOTION)
    const { providers } = await host.call("/config/providers", undefined, one.directory)
    const { models } = providers.find(({ id }) => id === "notion-ai")
    assert.deepEqual(Object.keys(models.chat.variants), ["low", "medium", "high"])
    assert.equal(models["kimi-k2.6"].name, "Kimi K2.6, not offered to this account")
    const chosen = async (modelID, variant) => {
      await exchange(one, "Hello", "Fine", { model: { ...NOTION, modelID }, variant })
      return [notion.turns.at(-1).model, notion.turns.at(-1).effort]
    }
    assert.deepEqual(await chosen("chat", "high"), ["almond-croissant-low", "high"])
    assert.deepEqual(await chosen("gpt-5.5-high"), ["opal-quince-medium", "high"])
  })
})
