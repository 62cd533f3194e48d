// Tools that want `/tmp` or the real home, a subfolder as the root, and hard links.
import assert from "node:assert/strict"
import fs from "node:fs"
import path from "node:path"
import test, { describe } from "node:test"
import { ALLOW_ALL, repository } from "../support/place.js"
import { serve } from "../support/servers.js"
import { atLevel, CORNERS, ENDS } from "./levels.js"

const env = { ...ALLOW_ALL, PATH: "/usr/bin:/bin" }
const GIT_USER = { "../home/.gitconfig": "[user]\n\tname = A\n\temail = a@example.com\n" }
const NODE = {
  node_modules: path.join(repository, "tests/node_modules"),
  node: path.dirname(process.execPath),
}
const JAVA = `class Temp {
  public static void main(String[] words) throws Exception {
    java.io.File.createTempFile("one", null);
    new java.io.File(System.getProperty("user.home"), "two").createNewFile();
  }
}`
const POM = `<project><modelVersion>4.0.0</modelVersion>
<groupId>a</groupId><artifactId>b</artifactId><version>1</version></project>`
const MAVEN_SETTINGS = "<settings><offline>true</offline></settings>"
const HOOKS = `repos:
- {repo: ../hooks, rev: v1, hooks: [{id: hello}]}
`

describe("ordinary work", { concurrency: 2 }, () => {
  for (const level of ENDS) {
    test(`Java, Maven and pre-commit, with ${level.name}`, async (t) => {
      const files = {
        ...GIT_USER,
        "../home/.m2/settings.xml": MAVEN_SETTINGS,
        "Temp.java": JAVA,
        "pom.xml": POM,
        "hooks/.pre-commit-hooks.yaml": "- {id: hello, name: hello, entry: echo, language: system}",
        "app/.pre-commit-config.yaml": HOOKS,
      }
      const { place, launch, user } = atLevel(t, level, { env, files })
      user(`for folder in hooks app; do
        (cd $folder && git init -q && git add . && git commit -qm first && git tag v1); done`)
      const check = "cd app && pre-commit run --all-files"
      const first = await serve(t, { place, launch })
      await first.sh("java Temp.java && ls $TMPDIR/one* ~/two")
      assert.match(await first.sh("mvn -B -X validate"), /local repository at .*\/home\/\.m2/)
      assert.match(await first.sh(`echo a > ~/.m2/kept; ${check}`), /Initializing/)

      const second = await serve(t, { place, launch })
      assert.doesNotMatch(await second.sh(check), /Initializing/)
      assert.equal(await second.sh("cd ~/.m2; cat kept settings.xml"), `a\n${MAVEN_SETTINGS}`)
      assert.deepEqual(fs.readdirSync(path.join(place.home, ".m2")), ["settings.xml"])
    })

    test(`tsx, with ${level.name}`, async (t) => {
      const files = { "main.ts": "enum Count { One = 1 }\nconsole.log(Count[1])\n" }
      const { place, launch, views } = atLevel(t, level, { env, files }, NODE)
      place.env.PATH = `${views.node_modules}/.bin:${views.node}:${env.PATH}`
      place.env.OPENCODE_MCP_ALLOW_READ = views.node_modules
      const server = await serve(t, { place, launch })
      assert.equal(await server.sh("tsx main.ts"), "One\n")
    })
  }

  for (const level of CORNERS) {
    test(`a monorepo's subfolder, with ${level.name}`, async (t) => {
      const files = { ...GIT_USER, "app/a": "a\n", "shared/b": "b\n", "../outside/c": "canary" }
      const { place, launch, user } = atLevel(t, level, { env, files })
      user("git init -q && git add . && git commit -qm first")
      const server = await serve(t, { place, launch, root: place.path("app") })
      assert.notEqual(await server.sh("id -u"), "0\n")

      assert.equal(await server.sh("echo more >> a; git diff --name-only"), "app/a\n")
      assert.equal(
        await server.sh("git stash -q && cat a ../shared/b && git stash pop -q"),
        "a\nb\n",
      )
      await server.sh("git commit -qam second")
      assert.match((await server.ok("read", { filePath: "../shared/b" })).text, /1: b/)
      await server.fails("write", { filePath: "../shared/b", content: "" }, /outside the project/)
      await server.sh("! echo > ../shared/b && ! head ../../outside/c && ! echo > ../../new")

      assert.equal(await server.sh("zsh -fc 'cat <<END\nhere\nEND'"), "here\n")
      const name = `/tmp/${path.basename(place.base)}-own`
      const { result } = await server.ok("bash", { command: `echo own > ${name}` })
      assert.deepEqual([result.metadata.exit === 0, fs.existsSync(name)], [level.namespaces, false])
      if (level.namespaces) assert.equal(await server.sh(`cat ${name}`), "own\n")
    })

    test(`a hard link to a file outside, with ${level.name}`, async (t) => {
      const changes = {
        appended: "echo new >> appended",
        truncated: "echo new > truncated",
        "node_modules/patched": "echo new >> node_modules/patched",
        "node_modules/program": "chmod +x node_modules/program",
        renamed: "mv renamed other && echo new >> other",
        twinned: "ln twinned twin && echo new >> twin",
        "folder/moved": "mv folder $TMPDIR && echo new >> $TMPDIR/folder/moved",
      }
      const names = [
        ...Object.keys(changes),
        "reopened",
        "edited",
        "written",
        "node_modules/edited",
        "read",
      ]
      const files = Object.fromEntries(names.map((name) => [name, "old\n"]))
      const { place, launch, user } = atLevel(t, level, { env, files })
      user("cp -al . ../store && echo old > inside && ln inside inside-too")
      const server = await serve(t, { place, launch })
      const mode = fs.statSync(place.path("read")).mode

      for (const command of Object.values(changes)) await server.sh(command)
      await server.sh("exec 3< reopened; ! echo new > /dev/fd/3")
      await server.ok("write", { filePath: "written", content: "new\n" })
      for (const filePath of ["edited", "node_modules/edited"]) {
        await server.ok("edit", { filePath, oldString: "old", newString: "new" })
      }
      await server.sh("cat read; echo new >> inside")
      for (const name of names) {
        const outside = place.path(`../store/${name}`)
        assert.deepEqual([place.read(outside), fs.statSync(outside).mode], ["old\n", mode], name)
      }
      assert.deepEqual(
        ["appended", "edited", "inside-too"].map((name) => place.read(name)),
        ["old\nnew\n", "new\n", "old\nnew\n"],
      )
      assert.equal(fs.statSync(place.path("read")).nlink, 2)
    })
  }
})
