// The user and the AI take turns with one package manager. Nothing here needs a registry.
import assert from "node:assert/strict"
import { execSync } from "node:child_process"
import fs from "node:fs"
import path from "node:path"
import test, { describe } from "node:test"
import { ALLOW_ALL, repository } from "../support/place.js"
import { serve } from "../support/servers.js"
import { atLevel, ENDS, rustFolders } from "./levels.js"

const RUST = rustFolders()
const NODE = {
  pnpm: path.join(repository, "tests/node_modules/@pnpm/exe.linux-x64"),
  node: path.dirname(process.execPath),
}
const PACKAGES = ["one", "two", "three", "four"]
const checksums = (folder) =>
  execSync(`find ${folder} -type f -exec cksum {} + | sort`, { encoding: "utf8" })

describe("taking turns", { concurrency: 2 }, () => {
  for (const level of ENDS) {
    test(`pnpm add, with ${level.name}`, async (t) => {
      const files = { "package.json": "{}", "../home/.npmrc": "update-notifier=false\n" }
      for (const name of PACKAGES) {
        files[`${name}/package/package.json`] = JSON.stringify({ name, version: "1.0.0" })
        files[`${name}/package/index.js`] = `console.log("${name}")\n`
      }
      const { place, launch, user, views } = atLevel(t, level, { env: ALLOW_ALL, files }, NODE)
      const programs = place.folder("programs")
      fs.symlinkSync(path.join(views.pnpm, "pnpm"), path.join(programs, "pnpm"))
      place.env.PATH = `${programs}:${views.node}:/usr/bin:/bin`
      place.env.OPENCODE_MCP_ALLOW_READ = views.pnpm
      user(`for name in ${PACKAGES.join(" ")}; do tar -czf $name.tgz -C $name package; done`)
      const server = await serve(t, { place, launch })
      const add = (name) => `pnpm add --offline ./${name}.tgz`

      await server.sh(add("one"))
      user(add("two"))
      const store = path.join(place.home, ".local/share/pnpm/store")
      const before = checksums(store)
      assert.equal(fs.statSync(place.path("node_modules/two/index.js")).nlink, 2)
      await server.sh(`${add("three")} && echo '// patched' >> node_modules/two/index.js`)
      assert.equal(checksums(store), before)
      user(add("four"))
      const requires = PACKAGES.map((name) => `-r ${name}`).join(" ")
      assert.equal(await server.sh(`node ${requires} -e 0`), `${PACKAGES.join("\n")}\n`)
    })

    test(`cargo build, with ${level.name}`, async (t) => {
      const files = {
        "../home/.gitconfig": "[user]\n\tname = A\n\temail = a@example.com\n",
        "../home/.cargo/credentials.toml": "# canary",
        "dependency/Cargo.toml": '[package]\nname = "dependency"\nedition = "2021"\n',
        "dependency/src/lib.rs": "pub const ONE: u8 = 1;\n",
        "app/src/main.rs": 'fn main() { println!("{}", dependency::ONE); }\n',
      }
      const { place, launch, user, views } = atLevel(t, level, { env: ALLOW_ALL, files }, RUST)
      place.write(
        "app/Cargo.toml",
        `[package]\nname = "app"\nedition = "2021"\n[dependencies]
        dependency.git = "file://${place.path("dependency")}"\n`,
      )
      Object.assign(place.env, {
        PATH: `${views.proxies}:/usr/bin:/bin`,
        RUSTUP_HOME: views.rustup,
      })
      user("cd dependency && git init -q && git add . && git commit -qm first")
      const build = "cd app && cargo build && target/debug/app"
      assert.match(user(build), /Compiling dependency/)
      const before = checksums(path.join(place.home, ".cargo/git"))
      const server = await serve(t, { place, launch })

      assert.equal(/Compiling dependency/.test(await server.sh(build)), !level.namespaces)
      await server.sh("cd $CARGO_HOME && ! head credentials.toml && echo a > git/planted")
      assert.equal(checksums(path.join(place.home, ".cargo/git")), before)
      assert.doesNotMatch(user(build), /Compiling dependency/)
      assert.doesNotMatch(await server.sh(build), /Compiling dependency/)
    })
  }
})
