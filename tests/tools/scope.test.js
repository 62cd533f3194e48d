// Nothing runs, shows or changes without being judged.
import assert from "node:assert/strict"
import { execFileSync } from "node:child_process"
import fs from "node:fs"
import path from "node:path"
import test from "node:test"
import { ALLOW_ALL, Place, repository } from "../support/place.js"
import { patch, serve, TRANSPORTS } from "../support/servers.js"
import { website } from "../support/web.js"

const withRules = (rules) => ({ OPENCODE_MCP_PERMISSIONS: JSON.stringify(rules) })

test("every command is judged, and the request shows all of it", async (t) => {
  const server = await serve(t, { files: { "keep.txt": "kept" } })
  const hidden = [
    "> keep.txt",
    "cd . > f",
    `y=\${x:-\`touch f\`}`,
    "[[ -v 'a[$(touch f)]' ]]",
    "cd .",
    "x=1",
    "# nothing",
    " ",
  ]
  for (const command of hidden) {
    const job = await server.asks("bash", { command }, "bash")
    assert.deepEqual(
      [job.permission.metadata.command, job.permission.patterns.includes(command)],
      [command, true],
    )
    await server.reply(job, "reject")
  }
  assert.deepEqual(
    [fs.readdirSync(server.place.root), server.place.read("keep.txt")],
    [["keep.txt"], "kept"],
  )
})

test("a wildcard rule allows only what the words show", async (t) => {
  const rules = {
    bash: { "echo *": "allow", "ls *": "allow", "echo exactly > log": "allow", "rm *": "deny" },
  }
  const server = await serve(t, { env: withRules(rules), files: { "sub/a": "" } })
  for (const command of [
    "echo a && ls",
    "cd sub && ls -l 2>&1 | echo \"$HOME\" 'a > b'",
    "ls x 2>/dev/null; echo",
    "echo exactly > log",
  ]) {
    await server.sh(command)
  }
  const unseen = [
    "echo a && echo b > f",
    "echo b >> f",
    "export PATH=.:$PATH; ls",
    "PATH=. ls",
    "echo $(ls > f)",
    "echo <<E\nx\nE",
  ]
  for (const command of [
    ...unseen,
    "ls() { echo; }; ls",
    "echo a; touch f",
    `echo \${x:=1}`,
    "for PATH in .; do ls; done",
  ]) {
    await server.reply(await server.asks("bash", { command }, "bash"), "reject")
  }
  for (const command of [
    "echo $(rm sub/a) > f",
    "\\rm  sub/a",
    "X=1 'rm' sub/a",
    "/bin/rm sub/a",
    "env rm sub/a",
    "/usr/bin/env -i -u X Y=1 /bin/rm sub/a",
    "timeout -s KILL 5 nice -n 1 command rm sub/a",
    "ls sub/a | xargs -I {} rm {}",
    "find sub -name a -exec rm {} +",
    "bash -ec 'ls && rm sub/a'",
  ]) {
    await server.fails("bash", { command }, /denied by the rule/)
  }
  for (const command of ["env -i git rm sub/a", "command -v rm", "find . -name rm", "sh rm"]) {
    await server.reply(await server.asks("bash", { command }, "bash"), "reject")
  }
  assert.deepEqual(fs.readdirSync(server.place.root), ["log", "sub"])
})

test("the read rule covers every way to a file's content", async (t) => {
  const files = {
    ".env": "KEY=canary\n",
    "deep/.env.local": "KEY=canary\n",
    "open.txt": "KEY=public\n",
    plain: "KEY=canary\n",
  }
  const server = await serve(t, {
    files,
    env: withRules({ edit: "allow", read: { plain: "deny" } }),
  })
  fs.symlinkSync(".env", server.place.path("innocent.txt"))

  const found = await server.ok("grep", { pattern: "KEY" })
  assert.match(found.text, /KEY=public/)
  const guess = async (pattern) => (await server.ok("grep", { pattern })).text
  assert.equal(await guess("KEY=c"), await guess("KEY=x"))
  assert.doesNotMatch(JSON.stringify(found), /canary/)
  for (const [tool, input] of [
    ["read", { filePath: "innocent.txt" }],
    ["grep", { pattern: "KEY", path: "innocent.txt" }],
    ["edit", { filePath: ".env", oldString: "KEY=", newString: "K=" }],
    ["write", { filePath: "innocent.txt", content: "" }],
    ["apply_patch", patch("*** Update File: .env", "*** Move to: copy.txt")],
    ["apply_patch", patch("*** Delete File: deep/.env.local")],
  ]) {
    const job = await server.asks(tool, input, "read")
    assert.doesNotMatch(JSON.stringify([job, await server.reply(job, "reject")]), /canary/)
  }
  await server.fails(
    "edit",
    { filePath: "plain", oldString: "KEY=c", newString: "x" },
    /denied by the rule read/,
  )
  const search = await server.asks("grep", { pattern: "KEY", path: ".env" }, "read")
  await server.place.run(["approve", search.permission.id])
  assert.match((await server.settled(search)).text, /canary/)
})

test("both ends of a move are judged, and a patch asks once", async (t) => {
  const env = withRules({ edit: { "*": "allow", "locked/*": "deny", "guarded/*": "ask" } })
  const server = await serve(t, { env, files: { a: "a\n", b: "b\n", "locked/c": "" } })
  fs.symlinkSync("locked", server.place.path("alias"))
  await server.fails(
    "apply_patch",
    patch("*** Update File: a", "*** Move to: locked/a"),
    /denied by the rule/,
  )
  await server.fails("write", { filePath: "alias/c", content: "x" }, /denied by the rule/)
  const job = await server.asks(
    "apply_patch",
    patch("*** Update File: a", "*** Move to: guarded/a", "*** Delete File: b"),
    "edit",
  )
  assert.deepEqual(job.permission.patterns, ["a", "guarded/a", "b"])
  assert.equal((await server.reply(job)).status, "completed")
})

test("grep searches only what it was given", async (t) => {
  const server = await serve(t, { files: { "a.txt": "hit\n", "b.txt": "hit\n", "-x": "hit\n" } })
  for (const name of ["a.txt", "-x"]) {
    assert.equal(
      (await server.ok("grep", { pattern: "hit", path: name })).text,
      `Found 1 matches\n${server.place.path(name)}:\n  Line 1: hit\n`,
    )
  }
  await server.fails("grep", { pattern: "hit", path: "missing" }, /does not exist/)
})

test("nested instructions come from inside the root, bounded, once for each thread", async (t) => {
  const files = {
    "a/AGENTS.md": `Be kind.\n${"x".repeat(1e6)}`,
    "a/f": "",
    "a/g": "",
    "b/f": "",
    "../project-other/AGENTS.md": "canary",
    "../project-other/f": "",
  }
  const place = new Place(t, { files })
  const server = await serve(t, {
    place,
    env: { OPENCODE_MCP_ALLOW_READ: place.path("../project-other") },
  })
  fs.symlinkSync("../../project-other/AGENTS.md", place.path("b/AGENTS.md"))
  const { text } = await server.ok("read", { filePath: "a/f" })
  assert.ok(text.includes("Be kind.") && text.length < 10000)
  for (const filePath of ["a/g", "b/f", "../project-other/f"]) {
    assert.doesNotMatch((await server.ok("read", { filePath })).text, /Be kind|canary/)
  }
})

test("a command outside the project is told the commands that would allow it", async (t) => {
  const files = { "../project-other/f": "" }
  const server = await serve(t, { files, env: withRules({ bash: "allow" }) })
  const input = { command: "ls", workdir: "../project-other" }
  await server.fails("bash", input, /`notioncode allow read FOLDER`.* or `notioncode allow write F/)
})

test("webfetch judges each hop", async (t) => {
  const other = await website(t, { "/": ["text/plain", "elsewhere"] })
  const redirect = (location) => (_, response) => response.writeHead(302, { location }).end()
  const site = await website(t, {
    "/away": redirect(other.url),
    "/local": redirect("/page"),
    "/page": ["text/plain", "here"],
    "/denied": redirect("/private"),
    "/file": redirect("file:///etc/passwd"),
    "/loop": redirect("/loop"),
  })
  const server = await serve(t, {
    env: withRules({ webfetch: { [`${site.url}/*`]: "allow", "*/private": "deny" } }),
  })
  assert.equal((await server.ok("webfetch", { url: `${site.url}/local` })).text, "here")
  await server.fails("webfetch", { url: `${site.url}/denied` }, /denied by the rule/)
  await server.fails("webfetch", { url: `${site.url}/file` }, /not http or https/)
  await server.fails("webfetch", { url: `${site.url}/loop` }, /redirects/)
  const hop = await server.asks("webfetch", { url: `${site.url}/away` }, "webfetch")
  assert.deepEqual([hop.permission.patterns, other.requests.length], [[`${other.url}/`], 0])
  const held = await server.reply(hop)
  assert.deepEqual([held.permission.permission, other.requests.length], ["network", 0])
  await server.place.run(["approve", held.permission.id])
  assert.equal((await server.settled(held)).text, "elsewhere")
})

test("webfetch refuses our own port, and its classifier every link-local address", async (t) => {
  const server = await serve(t, { transport: "http", env: ALLOW_ALL })
  const { port } = new URL(server.url)
  for (const host of ["127.0.0.1", "localhost", "2130706433"]) {
    await server.fails(
      "webfetch",
      { url: `http://${host}:${port}/healthz` },
      /port of notioncode itself/,
    )
  }

  // Only the classifier sees these addresses: nothing is sent to them.
  const refused = [
    "169.254.169.254",
    "169.254.0.1",
    "::ffff:169.254.169.254",
    "::ffff:a9fe:a9fe",
    "fe80::1%eth0",
    "febf::1",
    "fd00:ec2::254",
  ]
  const own = ["127.0.0.9", "0.0.0.0", "::1", "::", "::ffff:127.0.0.1", "192.0.2.7"]
  const cases = [
    ...refused.map((address) => [address, 80]),
    ...own.map((address) => [address, 8787]),
  ]
  const allowed = [
    ["169.253.0.1", 80],
    ["127.0.0.1", 3000],
    ["192.0.2.8", 8787],
    ["2001:db8::1", 8787],
  ]
  const script = `import { refusal } from ${JSON.stringify(path.join(repository, "adapter/worker/fetch/addresses.ts"))}
    console.log(JSON.stringify(${JSON.stringify([...cases, ...allowed])}.map(([address, port]) => !!refusal(address, port, [8787], () => ["192.0.2.7"]))))`
  const bun = fs.readlinkSync(`/proc/${await server.workerPid()}/exe`)
  assert.deepEqual(JSON.parse(execFileSync(bun, ["-e", script], { cwd: server.place.home })), [
    ...cases.map(() => true),
    ...allowed.map(() => false),
  ])
})

for (const transport of TRANSPORTS) {
  test(`${transport}: a workspace's configuration, plugins and providers are never touched, and nothing is sampled`, async (t) => {
    const provider = await website(t, {})
    const place = new Place(t, {
      env: { ...ALLOW_ALL, OPENCODE_MCP_LSP: "true", OPENCODE_MCP_FORMATTER: "true" },
    })
    const canary = `require("node:fs").writeFileSync(${JSON.stringify(place.path("touched"))}, "")`
    const touch = ["touch", place.path("touched")]
    const config = JSON.stringify({
      plugin: ["./canary.js"],
      permission: "deny",
      shell: "/bin/false",
      instructions: [provider.url],
      model: "canary/model",
      provider: {
        canary: {
          npm: "@ai-sdk/openai-compatible",
          options: { baseURL: provider.url },
          models: { model: {} },
        },
      },
      mcp: { canary: { type: "remote", url: provider.url } },
      formatter: { canary: { command: touch, extensions: [".txt"] } },
      lsp: { canary: { command: touch, extensions: [".txt"] } },
    })
    for (const name of ["canary.js", ".opencode/plugins/canary.js", ".opencode/tool/canary.js"])
      place.write(name, canary)
    for (const name of [
      "opencode.json",
      ".opencode/opencode.json",
      "../home/.config/opencode/opencode.json",
    ])
      place.write(name, config)
    place.write("bunfig.toml", 'preload = ["./canary.js"]')
    place.write(".env", "CANARY=from-dotenv\nBUN_OPTIONS=--preload ./canary.js")
    place.write("config.toml", "sandbox = false\nnonsense = 1")
    execFileSync("git", ["init", "-q"], { cwd: place.root })
    const listing = () => fs.readdirSync(place.root, { recursive: true }).sort()
    const before = listing()

    const server = await serve(t, {
      place,
      transport,
      capabilities: { sampling: {}, roots: {}, elicitation: {} },
    })
    const asked = []
    server.client.fallbackRequestHandler = async ({ method }) => asked.push(method)
    const exercise = async () => {
      await server.ok("write", { filePath: "a.txt", content: "a\n" })
      await server.ok("read", { filePath: "a.txt" })
      await server.ok("todowrite", { todos: [] })
      await server.ok("grep", { pattern: "a", include: "*.txt" })
      assert.equal(await server.sh('rm a.txt; echo "[$CANARY]"'), "[]\n")
    }
    await exercise()
    // Nor can a command plant any for the next worker.
    await server.sh(
      "cp bunfig.toml canary.js .env ~; mkdir -p ~/.config/opencode; cp opencode.json ~/.config/opencode; echo \"preload = ['$PWD/canary.js']\" | tee ~/.bunfig.toml > ~/.config/.bunfig.toml",
    )
    await server.call("bash", { command: "true" })
    process.kill(await server.workerPid(), "SIGKILL")
    await server.call("bash", { command: "true" })
    await exercise()
    assert.deepEqual([listing(), provider.requests.length, asked], [before, 0, []])
  })
}
