// Once, always and no; `notioncode allow`; and the client's own form.
import assert from "node:assert/strict"
import path from "node:path"
import { describe, test } from "node:test"
import { Client, StreamableHTTPClientTransport } from "@modelcontextprotocol/client"
import { StdioClientTransport } from "@modelcontextprotocol/client/stdio"
import { ElicitRequestSchema } from "@modelcontextprotocol/sdk/types.js"
import { output } from "../clients/support.js"
import { atLevel, ENDS } from "../sandbox/levels.js"
import { binary, eventually, Place } from "../support/place.js"
import { serve, TRANSPORTS } from "../support/servers.js"
import { attachedTurn, startDaemon } from "./support.js"

const OPERATOR = { OPENCODE_MCP_APPROVER: "operator" }
const NODE = { node: path.resolve(process.execPath, "../..") }
const ALLOWED = { OPENCODE_MCP_PERMISSIONS: '{"bash":"allow","edit":"allow"}' }

async function refuses(place, args, words, options) {
  const { code, stderr } = await place.run(args, options)
  assert.notEqual(code, 0)
  assert.match(stderr, words)
}

describe("answers", { concurrency: 2 }, () => {
  for (const level of ENDS) {
    test(`a task of 30 calls takes 5 prompts, with ${level.name}`, async (t) => {
      const files = {
        "../home/.gitconfig": "[user]\nname = A\nemail = a@example.com\n",
        ".gitignore": "node_modules\n",
        "package.json": '{"name":"cart","scripts":{"test":"node --test"}}\n',
        "vendor/round/package.json": '{"name":"round","version":"1.0.0"}\n',
        "vendor/round/index.js": "module.exports = (n) => Math.round(n * 100) / 100\n",
        "cart.js": "exports.total = (prices) => prices.reduce((a, b) => a - b, 0)\n",
        "cart.test.js": 'require("assert").equal(require("./cart").total([1, 2]), 3)\n',
        "README.md": "# Cart\n",
      }
      const { place, launch, user, views } = atLevel(t, level, { env: OPERATOR, files }, NODE)
      place.env.PATH = `${views.node}/bin:/usr/bin:/bin`
      user("git init -q && git add . && git commit -qm Start")
      const server = await serve(t, { place, launch })
      const read = (filePath) => ["read", { filePath }]
      const edit = (filePath, oldString, newString) => ["edit", { filePath, oldString, newString }]
      const write = (filePath, content) => ["write", { filePath, content }]
      const bash = (command, exit = 0) => ["bash", { command }, exit]
      const task = [
        ["glob", { pattern: "*.js" }],
        read("package.json"),
        bash("git status --short && git diff && git log --oneline -5"),
        ["grep", { pattern: "total" }],
        read("cart.js"),
        read("cart.test.js"),
        bash("npm test", 1),
        edit("cart.js", "a - b", "a + b"),
        bash("npm test 2>&1"),
        bash("git diff cart.js"),
        bash('git add -A && git commit -m "Add prices up"'),
        write(
          "cents.test.js",
          'require("assert").equal(require("./cart").total([0.1, 0.2]), 0.3)\n',
        ),
        bash("npm test -- cents.test.js", 1),
        read("vendor/round/index.js"),
        bash("npm install --offline --no-audit ./vendor/round"),
        read("package.json"),
        edit("cart.js", "exports.total", 'const round = require("round")\nexports.total'),
        edit(
          "cart.js",
          "prices.reduce((a, b) => a + b, 0)",
          "round(prices.reduce((a, b) => a + b, 0))",
        ),
        bash("npm test"),
        bash("git status"),
        bash("git add ."),
        bash('git commit -m "Round to cents"'),
        read("README.md"),
        edit("README.md", "# Cart", "# Cart\n\nTotals are rounded to cents."),
        write("CHANGELOG.md", "- Totals are right.\n"),
        bash("npm install --offline --no-audit"),
        bash("npm test"),
        bash("git diff --stat"),
        bash("git add README.md CHANGELOG.md && git commit -qm 'Say so'"),
        bash("git log --oneline"),
      ]
      assert.equal(task.length, 30)
      let prompts = 0
      for (const [tool, input, exit] of task) {
        let job = await server.call(tool, input)
        while (!job.isError && job.status !== "completed") {
          if (job.permission) {
            prompts++
            const [program, ...args] = launch([binary, "approve", job.permission.id, "--always"])
            await output(place, args, { program })
          }
          job = await server.call("opencode_job_result", { job_id: job.job_id })
        }
        assert.equal(job.status, "completed", job.text)
        assert.equal(job.result.metadata.exit, exit, job.text)
      }
      assert.equal(user("git rev-list --count HEAD"), "4\n")
      assert.ok(prompts <= 5, `${prompts} prompts`)
    })
  }

  test("always covers a prefix in one project, and a model cannot say it", async (t) => {
    const server = await serve(t)
    const { place } = server
    const first = await server.asks("bash", { command: "echo one" }, "bash")
    const waiting = await server.asks("bash", { command: "echo two" }, "bash")
    assert.equal((await server.reply(first, "always")).isError, true)
    assert.match(await output(place, ["approve", first.job_id, "--always"]), /command 'echo \*'/)
    assert.equal((await server.settled(waiting)).result.output, "two\n")
    assert.equal(await server.sh("echo three"), "three\n")
    for (const command of ["echo a > a", "echo $(id)", "echo a; id", "echoes", "A=1 echo"]) {
      await server.reply(await server.asks("bash", { command }, "bash"), "reject")
    }
    const other = await serve(t, { place, root: place.folder("other") })
    await other.asks("bash", { command: "echo four" }, "bash")
    assert.match(await output(place, ["allow"]), /^command 'echo \*'/)
    await output(place, ["allow", "command", "echo *", "--remove"])
    await server.asks("bash", { command: "echo five" }, "bash")
    await output(place, ["allow", "command", "echo *", "--everywhere"])
    assert.equal(await other.sh("echo six"), "six\n")
    place.write(`${place.config}/config.toml`, '[permissions.bash]\n"echo *" = "deny"\n')
    await server.fails("bash", { command: "echo seven" }, /denied by the rule/)
  })

  test("always for edits leaves protected paths out, and for one of those is exact", async (t) => {
    const server = await serve(t)
    const { place } = server
    const write = (filePath, content = "{}") => ["write", { filePath, content }]
    for (const name of ["a.txt", "opencode.json"]) {
      const job = await server.asks(...write(name), "edit")
      await output(place, ["approve", job.job_id, "--always"])
      await server.settled(job)
    }
    await server.ok(...write("b.txt"))
    await server.ok(...write("opencode.json", "{ }"))
    const job = await server.asks(...write("sub/opencode.json"), "edit")
    await output(place, ["approve", job.job_id, "--reject", "--reason", "Use the one in the root"])
    assert.match((await server.settled(job)).text, /The user says: Use the one in the root/)
    assert.equal(place.exists("sub/opencode.json"), false)
  })

  test("a granted path does not cover its neighbours in a command", async (t) => {
    const server = await serve(t, { env: ALLOWED, files: { ".envrc": "", ".mcp.json": "" } })
    const { place } = server
    await output(place, ["allow", "write", ".envrc"])
    const job = await server.asks("bash", { command: "rm .envrc; rm .mcp.json" }, "edit")
    assert.deepEqual([job.permission.patterns, place.exists(".envrc")], [[".mcp.json"], false])
    await output(place, ["allow", "write", ".mcp.json"])
    await server.settled(job)
    assert.equal(place.exists(".mcp.json"), false)
  })

  test("what cannot be undone has no always", async (t) => {
    const server = await serve(t, { env: { ...ALLOWED, OPENCODE_MCP_GATE: "off" } })
    const job = await server.asks("bash", { command: "echo one" }, "irreversible")
    await refuses(server.place, ["approve", job.job_id, "--always"], /has no "always"/)
    await output(server.place, ["approve", job.job_id])
    assert.equal((await server.settled(job)).result.output, "one\n")
  })

  test("attach takes always, and no with a reason, on its terminal", async (t) => {
    const { place } = await startDaemon(t)
    const terminal = place.start(["-qec", `exec '${binary}' attach`, "/dev/null"], {
      program: "script",
    })
    const turn = await attachedTurn(place, terminal)
    let asked = 0
    const answer = async (command, line) => {
      // The terminal is watching, so the call may wait for its answer.
      const call = turn.call("bash", { command })
      asked++
      await eventually("the question", () => terminal.output.stdout.split("[a]lways")[asked])
      terminal.stdin.write(line)
      return turn.settled(await call)
    }
    assert.match((await answer("echo one", "no, Use printf\n")).text, /The user says: Use printf/)
    assert.equal((await answer("printf two", "a\n")).result.output, "two")
    assert.equal(await turn.sh("printf three"), "three")
    terminal.stdin.write("\x03")
    await terminal.ended
  })

  test("allow gives a running server a variable and folders, and takes them back", async (t) => {
    const server = await serve(t, { env: ALLOWED })
    const { place } = server
    const shelf = place.folder("shelf")
    const book = place.write(`${shelf}/book.txt`, "words\n")
    const env = { DATABASE_URL: "postgres://me:hunter2@db/app" }
    const probe = 'printf %s "$DATABASE_URL" | wc -c'
    assert.equal(await server.sh(probe), "0\n")
    await output(place, ["allow", "env", "DATABASE_URL"], { env, cwd: place.folder("project/src") })
    assert.equal(await server.sh(probe), `${env.DATABASE_URL.length}\n`)
    const listed = (await output(place, ["allow"])) + (await output(place, ["allow", "--json"]))
    assert.match(listed, /env DATABASE_URL/)
    assert.doesNotMatch(listed, /hunter2/)
    assert.equal(await server.sh(`F=${place.state}/grants.json; cat $F 2>/dev/null | wc -c`), "0\n")
    await output(place, ["allow", "env", "DATABASE_URL", "--remove"])
    assert.equal(await server.sh(probe), "0\n")

    await server.fails("read", { filePath: book }, /outside/)
    await output(place, ["allow", "read", "../shelf"])
    assert.equal(await server.sh(`cat ${book}`), "words\n")
    await server.fails("write", { filePath: `${shelf}/new.txt`, content: "" }, /outside/)
    await output(place, ["allow", "write", shelf])
    await server.ok("write", { filePath: `${shelf}/new.txt`, content: "" })

    await refuses(place, ["allow", "env", "UNSET"], /not set in this shell/)
    await refuses(place, ["allow", "env", "NOTION_TOKEN_V2"], /never reaches/)
    await refuses(place, ["allow", "read", place.state], /own files/)
    await refuses(place, ["allow", "read", "../missing"], /does not exist/)
    await refuses(place, ["allow", "host", "*"], /write a host such as/)
    await refuses(place, ["allow", "host", "example.com", "--remove"], /not granted/)
    assert.match(
      await output(place, ["allow", "host", "https://Example.com/a"]),
      /example\.com:443/,
    )
  })

  /** `call` makes a call whose form gets this answer, and gives the reply's text. */
  async function answersForms(place, call) {
    const command = "echo run >> runs; echo x >> .envrc"
    const accept = (answer, reason = "") => ({ action: "accept", content: { answer, reason } })
    assert.match(await call(command, accept("no", "Leave it")), /The user says: Leave it/)
    assert.match(await call(command, { action: "decline" }), /rejected/)
    assert.equal(place.exists(".envrc"), false)
    await call(command, accept("once"))
    const left = /approve (per_\w+)/.exec(await call(command, { action: "cancel" }))
    await output(place, ["approve", left[1], "--reject"])
    await call(command, accept("always"))
    await call(command, undefined)
    assert.equal(place.read(".envrc"), "x\n".repeat(3))
    assert.equal(place.read("runs"), "run\n".repeat(6))
  }

  function formFiller(client, method, options) {
    let answers
    client.setRequestHandler(method, ({ params }) => {
      assert.match(params.message, /wants edit permission.*\| echo run.*write \S+\.envrc/s)
      return answers.pop()
    })
    return async (command, answer) => {
      answers = answer ? [answer] : []
      const call = { name: "bash", arguments: { command } }
      const { content } = await client.callTool(call, undefined, options)
      assert.deepEqual(answers, [])
      return content[0].text
    }
  }

  const capabilities = { elicitation: { form: {} } }
  for (const transport of TRANSPORTS) {
    for (const options of [{}, { onprogress() {} }]) {
      const progress = options.onprogress ? "with" : "without"
      test(`a person answers in a form, on ${transport} ${progress} progress`, async (t) => {
        const { client, place } = await serve(t, { transport, capabilities, env: ALLOWED })
        await answersForms(place, formFiller(client, ElicitRequestSchema, options))
      })
    }

    test(`a person answers in a form of revision 2026-07-28, on ${transport}`, async (t) => {
      const place = new Place(t, { env: ALLOWED })
      const versionNegotiation = { mode: { pin: "2026-07-28" } }
      const client = new Client({ name: "t", version: "0" }, { capabilities, versionNegotiation })
      if (transport === "http") {
        const { url } = await serve(t, { place, transport })
        const requestInit = { headers: { authorization: `Bearer ${place.token()}` } }
        await client.connect(new StreamableHTTPClientTransport(new URL(url), { requestInit }))
      } else {
        const env = JSON.parse(JSON.stringify(place.env))
        const args = ["serve", place.root]
        await client.connect(new StdioClientTransport({ command: binary, args, env }))
      }
      place.defer(() => client.close())
      await answersForms(place, formFiller(client, "elicitation/create"))
    })
  }
})
