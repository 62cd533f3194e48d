// Whole tasks: how many calls each contender needs, and how much it sends back.
import assert from "node:assert/strict"
import { execFileSync } from "node:child_process"
import fs from "node:fs"
import path from "node:path"
import { Place } from "../../support/place.js"
import { heading, paragraph, table, times } from "../markdown.js"
import { baseline } from "../options.js"
import { PROJECTS, projectFolder } from "../pins.js"
import { within } from "../scope.js"
import { judge } from "../targets.js"
import { Agent } from "../tasks/agent.js"
import { current, currentUnbriefed, earlier, earlierAllowed, PEERS } from "../tasks/contenders.js"
import { TASKS, TEST_COMMANDS } from "../tasks/scripts.js"

/** What a hosted model takes to read a result and make its next call. */
const CALL_SECONDS = 3
const EARLIER = baseline ? [earlier, earlierAllowed] : []
const CONTENDERS = [current, currentUnbriefed, ...EARLIER, ...PEERS]
const IGNORED = ["node_modules", "build", ".packages", "__pycache__", ".pytest_cache"]

export async function run() {
  const costs = new Map(CONTENDERS.map((contender) => [contender, []]))
  for (const task of TASKS) {
    for (const contender of CONTENDERS) {
      const cost = await within((scope) => attempt(scope, task, contender)).catch((cause) => {
        throw new Error(`${contender.name} failed at "${task.name}"`, { cause })
      })
      costs.get(contender).push(cost)
    }
  }
  const total = (contender, measure) =>
    costs.get(contender).reduce((sum, cost) => sum + cost[measure], 0)
  print(costs, total)
  judgeTargets(total)
}

async function attempt(scope, task, contender) {
  const place = new Place(scope)
  const options = { cwd: place.root, env: place.env, encoding: "utf8", stdio: "pipe" }
  const sh = (line) => execFileSync("sh", ["-ec", line], options).trim()
  const source = path.join(projectFolder, task.project)
  fs.cpSync(source, place.root, { recursive: true, verbatimSymlinks: true })
  place.write("AGENTS.md", `Try each change with \`${TEST_COMMANDS[task.project]}\`.\n`)
  place.write(".gitignore", `${IGNORED.join("\n")}\n`)
  sh(`git init -b main; git config user.name Tester; git config user.email tester@example.com
    git add -A; git commit -m 'Import the release'`)
  task.prepare?.(sh)

  const agent = new Agent(place, await contender.connect(scope, place), contender.perform)
  await task.script(agent)
  assert.equal(sh("git status --porcelain"), "", "all must be committed")
  task.check(sh)
  return agent.cost
}

function print(costs, total) {
  heading("Whole tasks")
  paragraph(
    "The tasks are scripted, and by us: no model ran, and a model may take another way.",
    "Every contender follows the same script, and each outcome is checked. A script is made of",
    "rounds, and a round is all that a model could ask for before it has to see a result.",
    "Each contender does a round in as few calls as it can: with a batch, with one patch for",
    "several files, or with reads, searches and commands chained in its shell.",
    "This build has the policy `auto` and text replies, as a chat client gets them from `connect`.",
    "It is judged as its own instructions would have a model use it, with the brief first.",
    baseline
      ? "The earlier release has its default rules, under which the model approves its own calls."
      : "The earlier release is left out, because `NOTIONCODE_BENCH_BASELINE` is not set.",
  )
  table(
    ["Task", "Project", "The user asks", "Rounds"],
    TASKS.map(({ name, project, request }, index) => [
      name,
      `${project} ${PROJECTS[project].version}`,
      request,
      costs.get(current)[index].rounds,
    ]),
  )
  paragraph("Calls / reply bytes:")
  const cell = ({ calls, bytes }) => `${calls} / ${bytes.toLocaleString("en-US")}`
  table(
    ["Task", ...CONTENDERS.map(({ name }) => name)],
    TASKS.map(({ name }, index) => [name, ...CONTENDERS.map((one) => cell(costs.get(one)[index]))]),
  )
  paragraph(
    "All five together. Reply bytes are each result's JSON, with its structured form if it has one.",
    `The time is ${CALL_SECONDS} s for each call, plus what the calls took here.`,
  )
  table(
    ["Contender", "Calls", "Reply bytes", "Their text alone", "Seconds here", "Time, s"],
    CONTENDERS.map((contender) => {
      const [calls, bytes, textBytes, ms] = ["calls", "bytes", "textBytes", "ms"].map((measure) =>
        total(contender, measure),
      )
      return [contender.name, calls, bytes, textBytes, ms / 1000, calls * CALL_SECONDS + ms / 1000]
    }),
  )
}

function judgeTargets(total) {
  function against(target, others, measure, isMet) {
    const ratios = others.map((other) => total(current, measure) / total(other, measure))
    const figures = others.map(({ name }, index) => `${times(ratios[index])} of ${name}`)
    judge(target, figures.join("; "), ratios.every(isMet))
  }
  against("peerCalls", PEERS, "calls", (ratio) => ratio <= 1 / 2)
  against("peerBytes", PEERS, "bytes", (ratio) => ratio < 1)
  if (!baseline) return
  against("earlierCalls", [earlier], "calls", (ratio) => ratio <= 1 / 2)
  against("earlierBytes", [earlier], "bytes", (ratio) => ratio <= 1 / 3)
}
