// Every tool takes a path, a line and a text file to be the same thing.
import assert from "node:assert/strict"
import fs from "node:fs"
import test from "node:test"
import { pathToFileURL } from "node:url"
import { gzipSync } from "node:zlib"
import { ALLOW_ALL, Place } from "../support/place.js"
import { patch, serve } from "../support/servers.js"

test("the spellings of a path", async (t) => {
  const place = new Place(t, { env: ALLOW_ALL })
  place.root = place.folder("home/my project")
  const server = await serve(t, { place })

  await t.test("those with one meaning are understood by every tool", async () => {
    const url = pathToFileURL(place.root).href
    const starts = ["~", "$HOME", `\${HOME}`].map((home) => `${home}/my project`)
    for (const start of [...starts, "$PWD", "$(pwd)", url, url.replace("//", "//localhost")]) {
      const filePath = `${start}/d/f.txt`
      await server.ok("write", { filePath, content: "a\n" })
      await server.ok("edit", { filePath, oldString: "a", newString: "b" })
      await server.ok("apply_patch", patch(`*** Update File: ${filePath}`, "@@", "-b", "+c"))
      assert.match((await server.ok("read", { filePath })).text, /1: c/)
      assert.match((await server.ok("grep", { pattern: "c", path: filePath })).text, /Line 1/)
      const found = await server.ok("glob", { pattern: `${start}/d/*.txt` })
      assert.equal(found.text, place.path("d/f.txt"))
      await server.ok("bash", { command: "rm f.txt; rmdir ../d", workdir: `${start}/d` })
      assert.deepEqual(fs.readdirSync(place.root), [])
    }
  })

  await t.test("the others make no file", async () => {
    for (const [filePath, words] of [
      ["~/notes.txt", /home\/notes\.txt is outside the project/],
      ["$HOME/notes.txt", /outside the project/],
      [pathToFileURL(`${place.home}/notes.txt`).href, /outside the project/],
      ["file://elsewhere/notes.txt", /no file on this machine/],
      ["~someone/notes.txt", /another user's home/],
      ["$PROJECT_ROOT/notes.txt", /variable/],
      [`\${workspaceFolder}/notes.txt`, /variable/],
      ["C:\\Users\\notes.txt", /Windows/],
      ["src\\notes.txt", /Windows/],
      ["%TEMP%/notes.txt", /Windows/],
      ["vscode://file/notes.txt", /URL/],
      ['"notes.txt"', /quotes/],
      ["notes.txt\n", /white space/],
      ["notes/", /not a file/],
      ["notes/.", /not a file/],
      ["src/deep\\notes.txt", /Windows/],
      ["a/".repeat(5000).concat("f"), /longer than/],
    ]) {
      await server.fails("write", { filePath, content: "x" }, words)
    }
    assert.deepEqual(fs.readdirSync(place.root), [])
    assert.equal(place.exists("../notes.txt"), false)
  })

  await t.test("a name that only looks odd is a name", async () => {
    for (const filePath of ["$id.tsx", "$lang/a.tsx", "~$draft.txt", "a/~/b", "./~/c", "./$X/d"]) {
      await server.ok("write", { filePath, content: filePath })
      assert.equal(place.read(filePath), filePath)
    }
    await server.ok("read", { filePath: "$X/d" })
    await server.ok("read", { filePath: `${"x/../".repeat(5000)}$id.tsx` })
  })

  await t.test("a name in another normal form is the one equivalent file", async () => {
    const [composed, decomposed] = ["NFC", "NFD"].map((form) => "café/한글.txt".normalize(form))
    place.write(decomposed, "a\n")
    await server.ok("edit", { filePath: composed, oldString: "a", newString: "b" })
    assert.match((await server.ok("read", { filePath: composed })).text, /1: b/)
    await server.ok("write", { filePath: composed, content: "c\n" })
    assert.deepEqual([place.read(decomposed), place.exists(composed)], ["c\n", false])
    for (const pattern of [composed, "**/한*.txt".normalize("NFC")]) {
      assert.equal((await server.ok("glob", { pattern })).text, place.path(decomposed))
    }
    await server.ok("apply_patch", patch(`*** Delete File: ${composed}`))
    assert.equal(place.exists(decomposed), false)

    place.write("\u00C5", "")
    place.write("A\u030A", "")
    await server.fails("read", { filePath: "\u212B" }, /Several names.*\\u00c5/)
  })

  await t.test("a write while an editor replaces the file makes no other file", async () => {
    place.write("race/f", "")
    const script = `for (;;) { fs.writeFileSync("new", ""); fs.renameSync("new", "race/f") }`
    const editor = place.start(["-e", script], { program: process.execPath })
    for (let count = 0; count < 300; count++) {
      const { text } = await server.call("write", { filePath: "race/f", content: "x" })
      assert.doesNotMatch(text, /deleted/)
    }
    editor.kill()
    await editor.ended
    assert.deepEqual(fs.readdirSync(place.path("race")), ["f"])
  })
})

test("content decides what is text", async (t) => {
  const server = await serve(t, { env: ALLOW_ALL })
  const { place } = server
  const texts = ["x.dat", "x.bin", "x.obj", "x.a", "x.lib", "X.DOC", "$&.zip"].map((name) => [
    name,
    "word\n",
  ])
  for (const [filePath, content] of [
    ...texts,
    ["stray.js", "word\nconst separator = '\0'\n"],
    ["colour.log", `word\n${"\x1b[m".repeat(100)}\n`],
  ]) {
    const path = place.write(filePath, content)
    const { text, result } = await server.ok("read", { filePath })
    assert.ok(text.startsWith(`<path>${path}</path>\n`) && text.includes("1: word\n"), text)
    assert.deepEqual([result.title, result.metadata.display.path], [filePath, path])
    const found = await server.ok("grep", { pattern: "word" })
    assert.ok(found.text.includes(`${path}:\n  Line 1: word\n`), found.text)
    await server.ok("edit", { filePath, oldString: "word", newString: "other" })
  }

  const numbers = Array.from({ length: 5000 }, (_, index) => index * index).join()
  const path = place.write("packed.txt", Buffer.concat([gzipSync(numbers), Buffer.from("word")]))
  const refusal = await server.fails("read", { filePath: path }, /binary/)
  assert.ok(refusal.text.endsWith(path))
  await server.fails("edit", { filePath: path, oldString: "word", newString: "x" }, /binary/)
  assert.match((await server.ok("grep", { pattern: "word" })).text, /Binary.*packed\.txt/)
})

test("read and grep count the same lines", async (t) => {
  const server = await serve(t)
  for (const endings of [["\n"], ["\r\n"], ["\r"], ["\n", "\r"], ["\r", "\r\n", "\n"]]) {
    const lines = ["a;", "b;", "c;", "d;"]
    const ended = lines.map((line, index) => line + endings[index % endings.length])
    const path = server.place.write("f", ended.join(""))
    assert.match((await server.ok("read", { filePath: "f" })).text, /2: b;\n3: c;\n/)
    for (const input of [{ pattern: "c" }, { pattern: "^c;$" }, { pattern: "^c", path }]) {
      const { text } = await server.ok("grep", input)
      assert.equal(text, `Found 1 matches\n${path}:\n  Line 3: c;\n`)
    }
    assert.equal((await server.ok("grep", { pattern: "b.+c" })).text, "No files found")
  }
})
