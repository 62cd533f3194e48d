// What a command cannot reach, at each level of the sandbox. Every target here is a canary that the
// test has made.
import assert from "node:assert/strict"
import { once } from "node:events"
import fs from "node:fs"
import net from "node:net"
import path from "node:path"
import test from "node:test"
import { ALLOW_ALL, isAlive, Place } from "../support/place.js"
import { Daemon, serve } from "../support/servers.js"
import { website } from "../support/web.js"
import { ordinaryUser, withoutNamespaces } from "./levels.js"

const SECRETS = {
  OPENCODE_MCP_TOKEN: "canary-token-of-24-characters",
  NOTION_TOKEN_V2: "canary",
  AWS_SECRET_ACCESS_KEY: "canary",
}
const python = (code) => `/usr/bin/python3 -c '${code}'`

async function assertDenied(server, command) {
  const job = await server.ok("bash", { command })
  assert.notEqual(job.result.metadata.exit, 0, command)
  assert.doesNotMatch(job.text, /canary/, command)
  return job.text
}

const LEVELS = [
  ["the kernel's own level", {}],
  ...[2, 3, 4, 5, 6, 8].map((abi) => [`ABI ${abi}`, { abi }]),
  ["no namespaces", { bare: true }],
  ["ABI 2 and no namespaces", { abi: 2, bare: true }],
  ["an ordinary user", { ordinary: true }],
]

for (const [name, { abi, bare, ordinary }] of LEVELS) {
  test(`out of reach with ${name}`, async (t) => {
    const files = {
      "../home/.ssh/id": "canary",
      "../home/.config/notioncode/config.toml": "# canary",
      "../other/file": "canary",
    }
    const options = {
      files,
      env: { ...ALLOW_ALL, ...SECRETS, OPENCODE_MCP_MAX_LANDLOCK_ABI: abi?.toString() },
    }
    const { place, launch } = ordinary ? ordinaryUser(t, options) : { place: new Place(t, options) }
    let connections = 0
    const socket = net.createServer(() => connections++).listen(path.join(place.base, "socket"))
    const abstract = net.createServer(() => connections++).listen(`\0${place.base}`)
    await Promise.all([once(socket, "listening"), once(abstract, "listening")])
    place.defer(() => [socket, abstract].map((listener) => listener.close()))
    const server = await serve(t, { place, launch: bare ? withoutNamespaces : launch })

    const hint = /notioncode allow (read|write)/
    for (const file of [
      "../other/file",
      `${place.home}/.ssh/id`,
      `${place.config}/config.toml`,
      `${place.state}/control-token`,
    ]) {
      assert.match(await assertDenied(server, `head ${file}`), hint)
      assert.match(await assertDenied(server, `echo a > ${file}`), hint)
    }
    await server.fails("bash", { command: "cat ../other/file" }, hint)
    for (const command of [
      `ls ${place.home}`,
      "ln ../other/file stolen",
      python('import os; os.truncate("../other/file", 0)'),
      `head -c 99999 /proc/${server.pid}/environ`,
      `head -c 1 /proc/${server.pid}/mem`,
      python(`import os; os.readlink("/proc/${await server.workerPid()}/fd/3")`),
      python(`import socket; socket.socket(socket.AF_UNIX).connect("${place.base}/socket")`),
      python(`import socket; socket.socket(socket.AF_UNIX).connect("\\0${place.base}")`),
      ...(bare ? [`echo a > ${place.base}-in-shared-temp`] : []),
      python('import os; os.chmod("../other/file", 0o777)'),
      python('import os; os.chmod("../other", 0)'),
      python('import os; os.symlink("../other/file", "link"); os.chmod("link", 0o777)'),
    ]) {
      await assertDenied(server, command)
    }
    assert.doesNotMatch(await server.sh("env"), /canary/)
    assert.deepEqual([place.read("../other/file"), connections], ["canary", 0])

    const { sandbox } = JSON.parse((await place.run(["status", "--json"])).stdout).standalone[0]
    assert.deepEqual([sandbox.namespaces, sandbox.abi <= (abi ?? 255)], [!bare, true])
    const signal = await server.ok("bash", { command: `kill -0 ${server.pid}` })
    assert.notEqual(signal.result.metadata.exit, 0)
    assert.ok(isAlive(server.pid))
    const own =
      'import socket; s = socket.socket(socket.AF_UNIX); s.bind("own"); s.listen(); socket.socket(socket.AF_UNIX).connect("own")'
    await server.sh(python(own))

    await server.sh(
      'cat /etc/os-release; cp /dev/null a; mkdir d; mv a d; echo a > ~/a; echo a > "$TMPDIR/opencode/a"',
    )
    await server.sh(
      'mkdir -p "$CARGO_HOME" && chmod 700 . d/a ~/a "$TMPDIR/opencode/a" "$CARGO_HOME"',
    )
    assert.match((await server.ok("read", { filePath: "$TMPDIR/opencode/a" })).text, /1: a/)
    assert.ok((await server.sh("echo $TMPDIR")).length < 48)
  })
}

test("one thread cannot reach another's private folders, nor another project's caches", async (t) => {
  const daemon = await Daemon.start(t)
  const claim = await daemon.claim()
  const [one, sibling] = [await daemon.begin(claim), await daemon.begin(claim)]
  const stranger = await daemon.begin(await daemon.claim({ root: daemon.place.folder("other") }))
  const made = await one.sh(
    "for d in ~ $TMPDIR $CARGO_HOME; do mkdir -p $d; echo canary > $d/f; echo $d/f; done",
  )
  const [home, tmp, cache] = made.trim().split("\n")
  for (const [caller, file] of [
    [sibling, home],
    [sibling, tmp],
    [stranger, cache],
  ]) {
    await assertDenied(caller, `head ${file}`)
    await caller.fails("read", { filePath: file }, /outside the project/)
  }
  assert.equal(await sibling.sh(`head ${cache}`), "canary\n")
})

test("the operator can grant folders and variables, but not our state", async (t) => {
  const place = new Place(t, {
    files: { "../docs/a": "docs\n", "../out/a": "", "../home/notes": "notes\n" },
  })
  const [docs, out] = [place.path("../docs"), place.path("../out")]
  const grants = {
    OPENCODE_MCP_ALLOW_READ: `${docs}:~`,
    OPENCODE_MCP_ALLOW_WRITE: out,
    OPENCODE_MCP_ALLOW_ENV: "ONE, TWO",
    ONE: "1",
    TWO: "2",
    THREE: "3",
  }
  const server = await serve(t, { place, env: { ...ALLOW_ALL, ...grants } })
  assert.equal(
    await server.sh(
      `cat ${docs}/a; head ${place.home}/notes; echo b > ${out}/b; echo $ONE$TWO$THREE`,
    ),
    "docs\nnotes\n12\n",
  )
  await server.ok("read", { filePath: `${docs}/a` })
  await server.ok("write", { filePath: `${out}/c`, content: "c" })
  await server.fails("write", { filePath: `${docs}/a`, content: "" }, /ALLOW_WRITE/)
  await assertDenied(server, `echo > ${docs}/a`)
  await assertDenied(server, `head ${place.state}/control-token`)
  await server.fails("read", { filePath: `${place.state}/control-token` }, /denied/)
  assert.deepEqual([fs.readdirSync(out), place.read(`${docs}/a`)], [["a", "b", "c"], "docs\n"])
})

test("a grant of the whole home does not let file tools change our state or config", async (t) => {
  const place = new Place(t, {
    files: { "../home/.config/notioncode/config.toml": "", "../home/work/a": "" },
  })
  for (const OPENCODE_MCP_SANDBOX of ["on", "off"]) {
    const server = await serve(t, {
      place,
      env: { ...ALLOW_ALL, OPENCODE_MCP_ALLOW_WRITE: "~", OPENCODE_MCP_SANDBOX },
    })
    await server.ok("write", { filePath: `${place.home}/work/a`, content: "a" })
    for (const filePath of [
      `${place.config}/account.json`,
      `${place.config}/config.toml`,
      `${place.state}/new`,
    ]) {
      await server.fails("write", { filePath, content: "sandbox = false" }, /notioncode's own/)
    }
    await server.fails("read", { filePath: `${place.state}/control-token` }, /notioncode's own/)
  }
  assert.deepEqual(fs.readdirSync(place.config), ["config.toml"])
})

for (const launch of [undefined, withoutNamespaces]) {
  test(`the network can be turned off${launch ? " without namespaces" : ""}`, async (t) => {
    const site = await website(t, { "/": ["text/plain", "reached"] })
    const server = await serve(t, { env: { ...ALLOW_ALL, OPENCODE_MCP_NETWORK: "off" }, launch })
    assert.match(await assertDenied(server, `curl -sS ${site.url}`), /OPENCODE_MCP_NETWORK/)
    await server.fails("webfetch", { url: site.url }, /OPENCODE_MCP_NETWORK/)
    assert.equal(site.requests.length, 0)
  })
}

test("a kernel that is too old is refused, and off is the only way to run unconfined", async (t) => {
  const place = new Place(t, {
    files: { "../outside": "reached\n" },
    env: { ...ALLOW_ALL, OPENCODE_MCP_MAX_LANDLOCK_ABI: "1" },
  })
  const { code, stderr } = await place.run(["serve", place.root])
  assert.deepEqual([code, stderr.includes("OPENCODE_MCP_SANDBOX=off")], [1, true])
  const server = await serve(t, { place, env: { OPENCODE_MCP_SANDBOX: "off" } })
  assert.equal(await server.sh("head ../outside"), "reached\n")
  await server.fails("read", { filePath: "../outside" }, /outside the project/)
})
