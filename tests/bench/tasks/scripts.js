// Five tasks, each with one script for every contender. `prepare` makes the situation that the
// user's `request` is about, and `check` looks at the outcome without the contender's help.
import assert from "node:assert/strict"
import { nextPort } from "../launch.js"
import { create, edit, orient, read, run, search } from "./agent.js"

const PYTEST = "PYTHONPATH=.packages /usr/bin/python3 -m pytest -q toolz/tests"
const NPM_TEST = "npm test"

/** What each project's `AGENTS.md` says to run. */
export const TEST_COMMANDS = {
  toolz: PYTEST,
  immer: NPM_TEST,
  minimist: NPM_TEST,
  "http-server": "node bin/http-server -p PORT",
}

const commit = (subject) => run(`git add -A && git commit -m "${subject}"`)

const pythonBug = {
  name: "Fix a bug in a Python library",
  project: "toolz",
  request: "`tail(0, items)` returns every item. Fix it, add a test, and commit.",
  async script(agent) {
    const [source, tests] = ["toolz/itertoolz.py", "toolz/tests/test_itertoolz.py"]
    await agent.round(orient(), search("def (test_)?tail", "toolz"))
    await agent.round(
      read(source, agent.lineOf(source, "def tail"), 30),
      read(tests, agent.lineOf(tests, "def test_tail"), 20),
    )
    const shown = await agent.round(
      edit(source, "        return seq[-n:]", "        return seq[-n:] if n else seq[:0]"),
      edit(tests, "def test_tail():", "def test_tail():\n    assert tail(0, [1, 2]) == []"),
      run(PYTEST),
      commit("Return nothing from tail(0)"),
    )
    assert.match(shown, /\d+ passed/)
  },
  check(sh) {
    assert.equal(sh("/usr/bin/python3 -c 'import toolz; print(toolz.tail(0, [1]))'"), "[]")
    assert.match(sh("git show --stat"), /tail\(0\).*2 files changed/s)
  },
}

const IS_DRAFT_OF = `/** Returns true if the value is a draft of this base. */
export function isDraftOf(value: unknown, base: unknown): boolean {
\treturn isDraft(value) && value[DRAFT_STATE].base_ === base
}
`
const IS_DRAFT_OF_TEST = `const assert = require("node:assert")
const {isDraftOf, produce} = require("./build/immer.js")

const base = {}
produce(base, draft => {
\tassert(isDraftOf(draft, base))
\tassert(!isDraftOf(draft, {}) && !isDraftOf(base, base))
})
`

const typescriptFeature = {
  name: "Add a feature to a TypeScript library",
  project: "immer",
  request: "Add `isDraftOf(value, base)` beside `isModified`, with a test, and commit.",
  async script(agent) {
    const [source, index] = ["src/utils/common.ts", "src/immer.ts"]
    const neighbour = "/** Returns true if the given value can be drafted by Immer */"
    const finish = [run(NPM_TEST), commit("Add isDraftOf")]
    await agent.round(orient(), search("isModified", "src"))
    await agent.round(
      read(source, agent.lineOf(source, "function isModified") - 20, 50),
      read(index, 1, 40),
    )
    // The first try has a type error.
    const refused = await agent.round(
      edit(source, neighbour, `${IS_DRAFT_OF}\n${neighbour}`),
      edit(index, "\tisModified,", "\tisModified,\n\tisDraftOf,"),
      create("draft-of.test.cjs", IS_DRAFT_OF_TEST),
      ...finish,
    )
    assert.match(refused, /'value' is of type 'unknown'/)
    const signature = IS_DRAFT_OF.split("\n")[1]
    const mended = edit(source, signature, signature.replace("unknown", "any"))
    assert.match(await agent.round(mended, ...finish), /pass 1/)
  },
  check(sh) {
    assert.equal(sh(`node -p 'typeof require("./build/immer.js").isDraftOf'`), "function")
    assert.match(sh("git show --stat"), /Add isDraftOf.*3 files changed/s)
  },
}

const HEX = "\tif ((/^0x[0-9a-f]+$/i).test(x)) { return true; }"
const BROKEN_HEX = HEX.replace("a-f", "a-e")

const regression = {
  name: "Find why a test suite fails",
  project: "minimist",
  request: "`npm test` has failed since the last commit. Fix the cause, and commit.",
  prepare: (sh) => sh("sed -i 's/0-9a-f/0-9a-e/' index.js && git commit -am 'Tidy the patterns'"),
  async script(agent) {
    assert.match(await agent.round(orient(), run("git show"), run(NPM_TEST)), /not ok.*deadbeef/s)
    await agent.round(read("index.js", 1, 40), read("test/num.js"))
    const shown = await agent.round(
      edit("index.js", BROKEN_HEX, HEX),
      run(NPM_TEST),
      commit("Accept every hex digit again"),
    )
    assert.match(shown, /# ok/)
  },
  check(sh) {
    assert.equal(sh(`node -p 'require("./")(["-x", "0xff"]).x'`), "255")
    assert.match(sh("git show --stat"), /every hex digit.*1 file changed/s)
  },
}

const gitWork = {
  name: "Rebase, resolve a conflict, merge and tag",
  project: "minimist",
  request: "Commit my work, rebase it on main, test, merge it, and tag the result v1.3.0.",
  prepare: (sh) =>
    sh(`git branch binary && sed -i 's/0x\\[0-9a-f\\]+/(0x[0-9a-f]+|0o[0-7]+)/' index.js &&
      git commit -am 'Parse octal numbers' && git switch binary &&
      sed -i 's/0x\\[0-9a-f\\]+/(0x[0-9a-f]+|0b[01]+)/' index.js`),
  async script(agent) {
    const pattern = (forms) => HEX.replace("0x[0-9a-f]+", `(0x[0-9a-f]+|${forms})`)
    await agent.round(orient(), run("git diff && git log --oneline --all --graph --decorate"))
    const stopped = await agent.round(commit("Parse binary numbers"), run("git rebase main"))
    assert.match(stopped, /CONFLICT.*index\.js/)
    await agent.round(read("index.js", 1, 40))
    const [conflict] = /^<<<<<<<[\s\S]*^>>>>>>>.*/m.exec(agent.place.read("index.js"))
    const shown = await agent.round(
      edit("index.js", conflict, pattern("0o[0-7]+|0b[01]+")),
      run(NPM_TEST),
      run("git add index.js && git -c core.editor=true rebase --continue"),
      run("git switch main && git merge --ff-only binary && git tag v1.3.0"),
    )
    assert.match(shown, /Fast-forward/)
  },
  check(sh) {
    assert.equal(sh(`node -p 'require("./")(["0b11", "0o17"])._.join()'`), "3,15")
    assert.match(sh("git log --format=%s%d main"), /^Parse binary.*tag: v1\.3\.0.*\nParse octal/)
  },
}

const devServer = {
  name: "Change a server, and try it",
  project: "http-server",
  request: "Cache for a minute by default, not 3600 s. Try it on a running server, then commit.",
  async script(agent) {
    const [library, program] = ["lib/http-server.js", "bin/http-server"]
    const port = nextPort()
    await agent.round(orient(), search("3600", "lib"), search("3600", "bin"))
    await agent.round(read(library, agent.lineOf(library, "3600 :") - 10, 25))
    const changes = [library, program].flatMap((file) => {
      const lines = agent.place.read(file).split("\n")
      const found = lines.filter((line) => line.includes("3600"))
      return found.map((line) => edit(file, line, line.replace("3600", "60")))
    })
    const ask = `curl -sI --retry 20 --retry-delay 1 --retry-connrefused 127.0.0.1:${port}/LICENSE`
    const shown = await agent.round(
      ...changes,
      run(`{ node ${program} -p ${port} >server.log 2>&1 & echo $! >server.pid; }`),
      run(`${ask} && cat server.log`),
    )
    assert.match(shown, /max-age=60\b/)
    const pid = Number(agent.place.read("server.pid"))
    await agent.round(run(`kill ${pid} && rm server.pid server.log`), commit("Cache for a minute"))
  },
  check(sh) {
    assert.equal(sh(`node -p 'require("./").createServer().cache'`), "60")
    assert.match(sh("git show --stat"), /for a minute.*2 files changed/s)
  },
}

export const TASKS = [pythonBug, typescriptFeature, regression, gitWork, devServer]
