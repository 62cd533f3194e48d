// Runs a case twice on one real host: with an ordinary provider, and with Notion AI.
import assert from "node:assert/strict"
import { execFileSync } from "node:child_process"
import path from "node:path"
import { eventually } from "../support/place.js"
import { Host, prepareHost } from "./host.js"
import { FakeOrdinary, ORDINARY } from "./ordinary.js"
import { setUp } from "./setting.js"

export const NOTION = { providerID: "notion-ai", modelID: "chat" }

/**
 * Starts both fakes and the host. `config` is the user's own OpenCode configuration, and `home`
 * holds more of the user's files. `hostEnv` gives more variables for the host, from the place.
 * Other options are those of `setUp`.
 */
export async function startBoth(test, { config = {}, home = {}, hostEnv, ...options } = {}) {
  const setting = await setUp(test, options)
  const { place, notion } = setting
  const ordinary = await new FakeOrdinary().start(place)
  for (const [name, content] of Object.entries(home))
    place.write(path.join(place.home, name), content)
  const { env } = await prepareHost(setting, { provider: ordinary.provider, ...config })
  const host = await Host.start(place, { ...env, ...hostEnv?.(place) }, ordinary.url)
  let count = 0

  /**
   * A new repository that holds `files`, and a session in it with one of the two models. `fake` is
   * that model's fake, and `say` sends a message to it.
   */
  async function side(model, files = {}) {
    const directory = place.folder(`case-${++count}`)
    const file = (name) => path.join(directory, name)
    execFileSync("git", ["init", "--quiet", directory])
    for (const [name, content] of Object.entries(files))
      place.write(file(name), typeof content === "string" ? content : JSON.stringify(content))
    const session = await host.session(directory)
    const isNotion = model.providerID === NOTION.providerID
    return {
      isNotion,
      fake: isNotion ? notion : ordinary,
      model,
      directory,
      session,
      say: (text, fields) => session.say(text, { agent: "build", model, ...fields }),
      read: (name) => (place.exists(file(name)) ? place.read(file(name)) : undefined),
    }
  }

  /** `run` takes a side, and gives its outcome. Both must give `expected`. */
  async function both(files, expected, run) {
    for (const model of [ORDINARY, NOTION]) {
      const one = await side(model, files)
      const outcome = await run(one)
      assert.deepEqual({ [model.providerID]: outcome }, { [model.providerID]: expected })
      await host.dispose(one.directory)
    }
  }

  return { ...setting, ordinary, host, env, side, both }
}

/** What the model was told by each call of its last turn. */
export const told = ({ fake }) => fake.turns.at(-1).results.map(({ content }) => content[0].text)

/**
 * Has the side's model play `steps`, and gives each prompt the next of `answers`, such as `"once"`
 * or `["reject", "A reason"]`. Returns `{asked, reply}`. One prompt too many fails the case.
 */
export async function play(side, steps, { answers = [], text = "Go", ...fields } = {}) {
  side.fake.script({ when: text, steps: [...steps, { text: "Done" }] })
  const asked = []
  let isOver = false
  const turn = side.say(text, fields).finally(() => {
    isOver = true
  })
  const next = async () => isOver || (await side.session.prompts()).length
  while ((await eventually("a prompt, or the turn's end", next, 180)) && !isOver) {
    const prompt = await side.session.prompt()
    const answer = answers[asked.length]
    asked.push(prompt)
    if (!answer) await side.session.call("/abort", {})
    assert.ok(answer, `one prompt too many: ${prompt.permission} ${prompt.patterns}`)
    await prompt.answer(...[answer].flat())
  }
  return { asked, reply: await turn }
}
