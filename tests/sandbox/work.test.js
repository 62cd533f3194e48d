// Real work still works inside the sandbox. Nothing here needs a registry.
import assert from "node:assert/strict"
import { execFileSync } from "node:child_process"
import path from "node:path"
import test from "node:test"
import { ALLOW_ALL, eventually, Place } from "../support/place.js"
import { serve } from "../support/servers.js"
import { website } from "../support/web.js"
import { git, ordinaryUser, rustFolders } from "./levels.js"

const TOOLCHAINS = rustFolders()
const OPTIONS = {
  env: ALLOW_ALL,
  files: {
    "../home/.gitconfig":
      '[user]\n\tname = Test User\n\temail = user@example.com\n[filter "up.per"]\n\tclean = tr a-z A-Z\n',
    "crate/Cargo.toml": '[package]\nname = "hello"\nedition = "2021"\n',
    "crate/src/main.rs": 'fn main() { println!("from rust"); }\n',
    "main.c": '#include <stdio.h>\nint main(void) { puts("from c"); }\n',
    "app/package.json": "{}",
    "../package/package.json":
      '{"name":"greet","version":"1.0.0","scripts":{"install":"node -e \\"fs.writeFileSync(\'built\', \'\')\\""}}',
    "../package/index.js": 'console.log("from npm")',
  },
}

for (const user of ["the tests' own user", "an ordinary user"]) {
  test(`real work, as ${user}`, async (t) => {
    const { place, launch, views } =
      user === "an ordinary user"
        ? ordinaryUser(t, OPTIONS, TOOLCHAINS)
        : { place: new Place(t, OPTIONS), views: TOOLCHAINS }
    git(place.root, "init", "-q")
    const tarball = execFileSync("tar", ["-cz", "package"], { cwd: place.base })
    const PATH = [
      views.proxies,
      path.dirname(process.execPath),
      "/usr/local/bin",
      "/usr/bin",
      "/bin",
    ].join(":")
    const env = { PATH, RUSTUP_HOME: views.rustup, OPENCODE_MCP_ALLOW_HOSTS: "127.0.0.1" }
    const server = await serve(t, { place, launch, env })
    assert.equal(
      (await server.sh("id -u")) === "0\n",
      user !== "an ordinary user" && process.getuid() === 0,
    )

    await t.test("git commit, under the user's own name", async () => {
      await server.sh("git add main.c && git commit -qm first")
      assert.equal(git(place.root, "log", "--format=%an <%ae>"), "Test User <user@example.com>")
    })
    await t.test("the user's git filters", async () => {
      assert.equal(
        await server.sh(
          "echo '*.up filter=up.per' > .gitattributes; echo a > f.up; git add f.up; git show :f.up",
        ),
        "A\n",
      )
    })
    await t.test("cargo build, through rustup", async () => {
      assert.equal(await server.sh("cd crate && cargo run -q"), "from rust\n")
    })
    await t.test("npm install", async (t) => {
      const site = await website(t, { "/greet.tgz": ["application/gzip", tarball] })
      const install = `npm install --silent --no-audit --no-update-notifier ${site.url}/greet.tgz`
      assert.equal(
        await server.sh(`cd app && ${install} && node -e 'require("greet")'`),
        "from npm\n",
      )
    })
    await t.test("a Python venv", async () => {
      assert.match(
        await server.sh("/usr/bin/python3 -m venv venv && venv/bin/pip --version"),
        /project\/venv/,
      )
    })
    await t.test("a compiler, which writes temp files", async () => {
      assert.equal(await server.sh("cc main.c -o hello && ./hello"), "from c\n")
    })
    await t.test("a server on loopback", async () => {
      await server.sh("/usr/bin/python3 -u -m http.server 0 --bind 127.0.0.1 > log 2>&1 &")
      const url = await eventually(
        "its URL",
        () => place.exists("log") && /http:\S+\//.exec(place.read("log"))?.[0],
      )
      assert.match(await server.sh(`curl -sS ${url}main.c`), /from c/)
    })
  })
}

test("git works when the root is a subfolder or a linked worktree", async (t) => {
  const place = new Place(t, {
    ...OPTIONS,
    files: { ...OPTIONS.files, "sibling/notes": "canary" },
  })
  for (const args of [
    ["init", "-q"],
    ["add", "main.c"],
    ["commit", "-qm", "first"],
    ["worktree", "add", "-q", "../linked"],
  ])
    git(place.root, ...args)
  for (const root of [place.path("crate"), place.path("../linked")]) {
    const server = await serve(t, { place, root })
    await server.sh("echo a > new && git add new && git commit -qm second")
    assert.equal(git(root, "log", "-1", "--format=%s by %an"), "second by Test User")
    const sibling = await server.ok("bash", { command: `head ${place.path("sibling/notes")}` })
    assert.equal(/canary/.test(sibling.text), root === place.path("crate"))
  }
})
