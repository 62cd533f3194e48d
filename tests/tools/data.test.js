// File changes lose and damage nothing.
import assert from "node:assert/strict"
import fs from "node:fs"
import test from "node:test"
import { ALLOW_ALL, eventually, Place } from "../support/place.js"
import { patch, serve } from "../support/servers.js"

const latin1 = (text) => Buffer.from(text, "latin1")
const utf16 = (text) => Buffer.from(`\uFEFF${text}`, "utf16le")
const SHIFT_JIS = "\x93\xfa\x96\x7b\x95\x5c"

test("file changes", async (t) => {
  const server = await serve(t, { env: ALLOW_ALL })
  const { place } = server
  let count = 0
  const file = (content, options) => place.write(`f${count++}.txt`, content, options)
  const update = (filePath, ...lines) => patch(`*** Update File: ${filePath}`, ...lines)

  /** The file's bytes, as Latin-1, after an edit or after a patch's lines. */
  async function edited(content, oldString, newString, replaceAll) {
    const filePath = file(latin1(content))
    await server.ok("edit", { filePath, oldString, newString, replaceAll })
    return place.read(filePath, "latin1")
  }
  async function patched(content, ...lines) {
    const filePath = file(latin1(content))
    await server.ok("apply_patch", update(filePath, ...lines))
    return place.read(filePath, "latin1")
  }
  async function refused(content, tool, input, words) {
    const filePath = file(latin1(content))
    const job = await server.fails(tool, input(filePath), words)
    assert.equal(place.read(filePath, "latin1"), content)
    return job
  }
  const refusedEdit = (content, oldString, newString, words, replaceAll) =>
    refused(content, "edit", (filePath) => ({ filePath, oldString, newString, replaceAll }), words)
  const refusedPatch = (content, lines, words) =>
    refused(content, "apply_patch", (path) => update(path, ...lines), words)

  await t.test("bytes that are not UTF-8 are kept", async () => {
    assert.equal(
      await edited(`caf\xe9\nx = 1\n${SHIFT_JIS}\n`, "x = 1", "x = 2"),
      `caf\xe9\nx = 2\n${SHIFT_JIS}\n`,
    )
    assert.equal(await edited("caf\xe9 = 1\n", "= 1", "= 2"), "caf\xe9 = 2\n")
    assert.equal(await edited("caf\xe9\nx\n", "café\nx", "café\ny"), "caf\xe9\ny\n")
    assert.equal(await patched("caf\xe9\nx\n", "@@", " café", "-x", "+y"), "caf\xe9\ny\n")
    assert.equal(await edited("\x93caf\xe9\x94 1\n", "“café” 1", "“café” 2"), "\x93caf\xe9\x94 2\n")
    assert.equal(await patched("\x80 1\n", "@@", "-€ 1", "+€ 2", "+€ 3"), "\x80 2\n\x80 3\n")
    const every = Array.from({ length: 128 }, (_, at) => String.fromCharCode(128 + at)).join(" ")
    assert.equal(
      await patched(`a\n${every}\nb\n`, "@@", "-a", "+c", "@@", "-b", "+d"),
      `c\n${every}\nd\n`,
    )
  })

  await t.test("a touched line that cannot be kept is refused, with the reason", async () => {
    await refusedEdit("caf\xe9 = 1\n", "caf\uFFFD = 1", "caf\uFFFD = 2", /not UTF-8.*1: café/s)
    await refusedEdit("caf\xe9 = 1\n", "café = 1", "cafè = 1", /not UTF-8/)
    await refusedEdit("caf\xe9\ncaf\xc3\xa9 = 1\n", "café = 1", "cafés = 1", /not UTF-8/)
    await refusedEdit("\x95\x5c\n", "•\\", "•/", /not UTF-8/)
    await refusedEdit("caf\xe9\nx\n", "x", "é", /not UTF-8/)
    await refusedEdit(`${SHIFT_JIS}\n`, "\\", "/", /not UTF-8/, true)
    await refusedPatch("caf\xe9\nx\n", ["@@", "-x", "+é"], /not UTF-8/)
    for (const content of ["caf\uFFFD\nmore\n", "café\nmore\n"])
      await refused("caf\xe9\n", "write", (filePath) => ({ filePath, content }), /not UTF-8/)
  })

  await t.test("read decodes by a BOM, and otherwise says that a file is not UTF-8", async () => {
    for (const bytes of [utf16("héllo\r\n"), utf16("héllo\r\n").swap16(), "\uFEFFhéllo\n"]) {
      assert.match((await server.ok("read", { filePath: file(bytes) })).text, /\n1: héllo\n/)
    }
    assert.match(
      (await server.ok("read", { filePath: file(latin1("\x93caf\xe9\x94\n\xc3\xa9\n")) })).text,
      /\n1: “café”\n2: é\n.*not UTF-8/s,
    )
    assert.match(
      (await server.ok("read", { filePath: file(latin1("caf\xe9\n".repeat(300000))) })).text,
      /not UTF-8/,
    )
    for (const long of ["漢".repeat(50000), `a${"😀".repeat(50000)}`])
      assert.doesNotMatch((await server.ok("read", { filePath: file(long) })).text, /not UTF-8/)
    assert.doesNotMatch((await server.ok("read", { filePath: file("\uFFFD\n") })).text, /not UTF-8/)
  })

  await t.test("a line that is not UTF-8 is all Windows-1252", async () => {
    const fun = "\x84Spa\xdf\x93"
    for (const [content, offset, words] of [
      [`${fun}\n`, 1, /\n1: „Spaß“\n/],
      [`\xef\xbb\xbf${fun}\n`, 1, /\n1: „Spaß“\n/],
      [`${"\xc3\xa9\r".repeat(5)}${fun}`, 5, /\n5: é\n6: „Spaß“\n/],
      [`Spa\xdf\x93${"x".repeat(300000)}\xe4\n\xc3\xa9\n`, 1, /\n1: Spaß“x.*\n2: é\n/],
    ]) {
      const filePath = file(latin1(content))
      assert.match((await server.ok("read", { filePath, offset })).text, words)
    }
    assert.equal(await edited(`x = ${fun};\n`, "„Spaß“", "fun"), "x = fun;\n")
    assert.equal(await edited(`x = ${fun};\n`, "x = „Spaß“", "z = „Spaß“"), `z = ${fun};\n`)
    assert.equal(await patched(`${fun} 1\n`, "@@", "-„Spaß“ 1", "+„Spaß“ 2"), `${fun} 2\n`)
  })

  await t.test("what read shows alike matches alike", async () => {
    const mixed = "a = caf\xc3\xa9;\r\nb = caf\xe9;\r\n"
    assert.equal(await edited(mixed, "café", "tea", true), "a = tea;\r\nb = tea;\r\n")
    assert.equal(await edited(mixed, "=  café", "=  tea", true), "a = tea;\r\nb = tea;\r\n")
    assert.equal(await edited(mixed, "a = café", "c"), "c;\r\nb = caf\xe9;\r\n")
    assert.equal(await edited(mixed, "é;\nb = café", "e"), "a = cafe;\r\n")
    await refusedEdit(mixed, "café", "tea", /multiple matches/)
    await refusedEdit(mixed, "café", "thé", /not UTF-8/, true)
    const wide = "\xf0\x9f\x98\x80\xf4\x8f\xb8\x8d\xe2\x82\xac"
    assert.equal(await edited(`${wide}\r\n\x80\n`, "€", "E", true), `${wide.slice(0, 8)}E\r\nE\n`)
    assert.equal(await edited("1\xc2\xa02\n1\xa02\n", "\u00A0", " ", true), "1 2\n1 2\n")
    const twice = "caf\xc3\xa9\ncaf\xe9\n"
    assert.equal(await patched(twice, "@@", "-café", "+tea"), "tea\ncaf\xe9\n")
    assert.equal(
      await patched(twice, "@@", " café", "+tea", " café"),
      twice.replace("\n", "\ntea\n"),
    )
  })

  await t.test("a BOM inside a file is text", async () => {
    const bom = "\xef\xbb\xbf"
    for (const [before, oldString, newString, after] of [
      [`a\n${bom}b\n`, "\uFEFFb", "w \uFEFFb", `a\nw ${bom}b\n`],
      [`a\n${bom}b\n`, "\uFEFFb", "b", "a\nb\n"],
      [`a\n${bom}b\n`, "\uFEFF", "", "a\nb\n"],
      [`a\n${bom}b\n`, "\uFEFFa", "\uFEFFc", `c\n${bom}b\n`],
      [`a\n${bom}a\n`, "\uFEFFa", "c", "a\nc\n"],
      [`${bom}a\n`, "\uFEFFa", "a", "a\n"],
      [`a\r\n${bom}b\r\nc\r\n`, "\uFEFFb\r\nc", "d", "a\r\nd\r\n"],
      [`\xe9\n${bom}b\n`, "\uFEFFb", "c", "\xe9\nc\n"],
    ])
      assert.equal(await edited(bom + before, oldString, newString), bom + after)
  })

  await t.test("UTF-16 and a BOM survive every tool", async () => {
    for (const encode of [
      utf16,
      (text) => utf16(text).swap16(),
      (text) => Buffer.from(`\uFEFF${text}`),
    ]) {
      const filePath = file(encode("é\r\nb\r\n"))
      await server.ok("edit", { filePath, oldString: "b", newString: "ü\nc" })
      await server.ok("apply_patch", update(filePath, "@@", "-é", "+😀"))
      assert.deepEqual(place.read(filePath, null), encode("😀\r\nü\r\nc\r\n"))
      await server.ok("write", { filePath, content: "ñ\n" })
      assert.deepEqual(place.read(filePath, null), encode("ñ\n"))
    }
  })

  await t.test("line endings are kept, and new lines get them", async () => {
    assert.equal(
      await patched("a\r\nb\r\nc\r\n", "@@", " a", "-b", "+x", "+y", " c"),
      "a\r\nx\r\ny\r\nc\r\n",
    )
    assert.equal(await patched("a\nb", "@@", "-a", "+x"), "x\nb")
    assert.equal(await patched("a\r\nb", "@@", " b", "+c"), "a\r\nb\r\nc")
    assert.equal(await patched("a\n\n", "@@", "-a", "+x"), "x\n\n")
    assert.equal(await patched("a\r\nb\nc\r\n", "@@", " a", " b", "-c", "+x"), "a\r\nb\nx\r\n")
    assert.equal(await edited("a\r\nb\nc\nd\r\n", "b\nc", "b\nx\nc"), "a\r\nb\nx\nc\nd\r\n")
    assert.equal(await edited("a\r\nb\r\n", "a\nb", "a\nx\nb"), "a\r\nx\r\nb\r\n")
    const filePath = file("a\nb\n")
    await server.ok("apply_patch", {
      patchText: update(filePath, "@@", "-a", "+x").patchText.replaceAll("\n", "\r\n"),
    })
    assert.equal(place.read(filePath), "x\nb\n")
  })

  await t.test("a patch changes no line that it only quotes, and lands where it says", async () => {
    assert.equal(await patched("\ta  \nb\n", "@@", " a", "-b", "+x"), "\ta  \nx\n")
    assert.equal(await patched("a\n\nb\n", "@@", " a", "", "-b", "+x"), "a\n\nx\n")
    assert.equal(await patched("x\ny\nx\n", "@@", "-x", "+z", "*** End of File"), "x\ny\nz\n")
    assert.equal(
      await patched("fn a\n x\n  fn b\n x\n", "@@ fn b", "- x", "+ z"),
      "fn a\n x\n  fn b\n z\n",
    )
    assert.equal(await patched("a\n\n", "@@", "+end"), "a\n\nend\n")
    assert.equal(
      await patched("*** End Patch\nb\n", "@@", " *** End Patch", "-b", "+$&"),
      "*** End Patch\n$&\n",
    )
    await server.ok("apply_patch", patch("*** Add File: blank.txt", "+a", "+", "+"))
    assert.equal(place.read("blank.txt"), "a\n\n\n")
  })

  await t.test("a row of a table keeps its tabs, or the change is refused", async () => {
    assert.equal(await edited("1\t2\n", "1 2", "1 2\n3 4"), "1\t2\n3\t4\n")
    assert.equal(await edited("1\tAnn Lee\t3\n", "1   Ann Lee  3", "1   Bob     4"), "1\tBob\t4\n")
    await refusedEdit("1\t\t3\n", "1  3", "1 2 3", /real tabs/)
    await refusedEdit("1\t\t3\n", "1        3", "1    2    3", /real tabs/)
    await refusedEdit("a\n\tb\nc\n", "    b\n", "    d", /white space at its ends/)
  })

  await t.test("a CR alone ends a line", async () => {
    assert.equal(await edited("a\rb\rc\r", "a\nb", "a\nx\nb"), "a\rx\rb\rc\r")
    assert.equal(await patched("a\rb\rc", "@@", " a", "-b", "+x", "+y"), "a\rx\ry\rc")
  })

  await t.test("git's no-newline line adds or removes the last ending", async () => {
    const marker = "\\ No newline at end of file"
    assert.equal(await patched("a", "@@", "-a", marker, "+a"), "a\n")
    assert.equal(await patched("a\n", "@@", "-a", "+b", marker), "b")
    assert.equal(await patched("a", "@@", "-a", marker, "+b", marker), "b")
  })

  await t.test("lines that only look like git's or like separators are lines", async () => {
    assert.equal(await patched("a\n-- b\n", "@@", " a", "--- b", "+++ c"), "a\n++ c\n")
    assert.equal(await patched("a\n--\n", "@@", "-a", "+b", "---"), "b\n")
  })

  await t.test("a thousand hunks that differ in indentation land", async () => {
    const numbers = [...Array(1000).keys()]
    const text = (word) => numbers.map((at) => `f${at} {\n\t${word}(${at})\n}\n`).join("")
    const hunk = (at) => ["@@", `-    old(${at})`, `+    new(${at})`, " }"]
    assert.equal(await patched(text("old"), ...numbers.flatMap(hunk)), text("new"))
  })

  await t.test("a missed edit in a 200 KB line is refused", async () => {
    for (const piece of ["a", "a ", " "]) {
      const line = `${piece.repeat(200000 / piece.length)}z\n`
      await refusedEdit(line, `${piece.repeat(20000)}b`, "x", /Could not find/)
    }
  })

  await t.test("a move keeps the mode", async () => {
    const script = file("#!/bin/sh\n", { mode: 0o755 })
    await server.ok(
      "apply_patch",
      update(script, "*** Move to: bin/run", "@@", " #!/bin/sh", "+true"),
    )
    assert.equal(fs.statSync(place.path("bin/run")).mode & 0o777, 0o755)
  })

  await t.test("a patch overwrites nothing", async () => {
    const other = file("other\n")
    await refused(
      "a\n",
      "apply_patch",
      (path) => patch(`*** Add File: ${path}`, "+x"),
      /already exists/,
    )
    await refusedPatch("a\n", [`*** Move to: ${other}`, "@@", "-a", "+x"], /already exists/)
    assert.equal(place.read(other), "other\n")
  })

  await t.test("a malformed patch is refused, naming the line", async () => {
    await refusedPatch("a\n", ["+x"], /line 3 .*place is unknown/)
    await refusedPatch("a\n", ["@@", "-a", "+x", "y"], /line 3 .*must start with \+/)
    await refusedPatch("fn a\n}\n", ["@@ fn a", "+x"], /line 3 .*only adds lines/)
    await refusedPatch("a\n", [], /changes nothing/)
    await refusedPatch("a\n", ["@@", "-a", "+x", "*** Rename File: b"], /line 6/)
    await server.fails(
      "apply_patch",
      patch("*** Add File: n.txt", "+a", "b"),
      /line 4 .*must start with \+/,
    )
    assert.equal(place.exists("n.txt"), false)
  })

  await t.test("a patch is all or nothing", async () => {
    const blocker = file("a file, not a folder")
    await refusedPatch(
      "a\n",
      ["@@", "-a", "+x", "*** Add File: made/x", "+x", `*** Add File: ${blocker}/x`, "+x"],
      /./,
    )
    await refusedPatch(
      "a\n",
      [
        "@@",
        "-a",
        "+x",
        "*** Add File: made/x",
        "+x",
        `*** Add File: made/${"n".repeat(300)}`,
        "+x",
      ],
      /too long/,
    )
    assert.equal(place.exists("made"), false)
  })

  await t.test("a write keeps the mode, symlinks and hard links", async () => {
    const target = file("a\n", { mode: 0o640 })
    fs.symlinkSync(target, place.path("soft"))
    await server.ok("write", { filePath: "soft", content: "b\n" })
    fs.linkSync(target, place.path("hard"))
    await server.ok("edit", { filePath: "soft", oldString: "b", newString: "c" })
    assert.deepEqual(
      [fs.readlinkSync(place.path("soft")), place.read("hard"), fs.statSync(target).mode & 0o777],
      [target, "c\n", 0o640],
    )
    await server.ok("apply_patch", patch("*** Delete File: soft"))
    assert.deepEqual([place.exists("soft"), place.read(target)], [false, "c\n"])
  })

  await t.test("a write over a file that changed since it was read is stale", async () => {
    for (const filler of ["", "x\n".repeat(600000)]) {
      const filePath = file(`mine\n${filler}`)
      await server.ok("read", { filePath })
      place.write(filePath, `theirs\nmore\n${filler}`)
      await server.fails("write", { filePath, content: "lost\n" }, /stale/)
      await server.ok("edit", { filePath, oldString: "more", newString: "edited" })
      await server.fails("write", { filePath, content: "lost\n" }, /stale/)
      await server.ok("read", { filePath })
      await server.ok("edit", { filePath, oldString: "edited", newString: "again" })
      await server.ok("write", { filePath, content: "one\n" })
      await server.ok("write", { filePath, content: "two\n" })
    }
  })

  await t.test("ten parallel patches to one file all land, from two servers", async (t) => {
    const other = await serve(t, { place, env: ALLOW_ALL })
    const numbers = [...Array(10).keys()]
    for (const second of [server, other]) {
      const filePath = file(numbers.map((number) => `line ${number}\n`).join(""))
      const change = (number) => update(filePath, "@@", `-line ${number}`, `+done ${number}`)
      await Promise.all(
        numbers.map((number) => (number % 2 ? second : server).ok("apply_patch", change(number))),
      )
      assert.equal(place.read(filePath), numbers.map((number) => `done ${number}\n`).join(""))
    }
  })

  await t.test("newString is literal", async () => {
    assert.equal(await edited("a a\n", "a", "$$ $& $` $1", true), "$$ $& $` $1 $$ $& $` $1\n")
    assert.equal(await edited("$$ $$\n", "$$", "$", true), "$ $\n")
  })

  await t.test("a loose match may not differ in its words", async () => {
    const block = "function f() {\n  deleteUser(id)\n  audit()\n}\n"
    const near = await refusedEdit(
      block,
      "function f() {\n  createUser(id)\n  audit()\n}",
      "x",
      /Could not find/,
    )
    assert.match(near.text, /2: {3}deleteUser\(id\)/)
    await refusedEdit(
      "a {\n  one\n  two\n  keep\n}\n",
      "a {\n  one\n  two\n}",
      "x",
      /Could not find/,
    )
    assert.equal(
      await edited("if a:\n\tb()  \n\tc()\n", "    b()\n    c()", "    b()\n    d()"),
      "if a:\n\tb()  \n\td()\n",
    )
    assert.equal(await edited("x = f(a,   b) + 1\n", "f(a, b)", "g(a)"), "x = g(a) + 1\n")
  })

  await t.test("new lines get the file's indentation, or the change is refused", async () => {
    const nested = "def f():\n    if a:\n        return 1\n"
    assert.equal(
      await edited(nested, "if a: \n        return 1", "if b:\n        return 1\n    return 2"),
      "def f():\n    if b:\n        return 1\n    return 2\n",
    )
    assert.equal(
      await edited(nested, "if a:\n    return 1", "if a:\n    return 1\nreturn 2"),
      `${nested}    return 2\n`,
    )
    assert.equal(
      await patched(nested, "@@", " if a:", "-    return 1", "+    return 2"),
      nested.replace("1", "2"),
    )
    assert.equal(
      await edited("a:\n\tb:\n\t\tc\n", "  b:\n    c", "  b:\n    c:\n      d"),
      "a:\n\tb:\n\t\tc:\n\t\t\td\n",
    )
    await refusedEdit(nested, "if a:\nreturn 1", "if a:\nreturn 1\nb()", /indentation.*ambiguous/)
    await refusedPatch("x \nq\nx  \n", ["@@", "-x", "+y"], /ambiguous/)
  })

  await t.test("a patch is forgiven what upstream forgives", async () => {
    assert.equal(await patched("a\nb\n", "@@", " a", "-b", "+x", " "), "a\nx\n")
    assert.equal(await patched("a\nb\n", "@@", "+end", "@@", "-a", "+x"), "x\nb\nend\n")
    assert.equal(await patched("b\nb\n\n", "@@", "-b", "+x", "*** End of File"), "b\nx\n\n")
  })

  await t.test("encodings whose bytes only look like ASCII are not damaged", async () => {
    for (const wide of ["\xff\xfe\0\0a\0\0\0\n\0\0\0", "a\0\n\0", "\0a\0b"])
      await refusedEdit(wide, "a", "bc", /UTF-32 or UTF-16/)
    await refusedEdit("1 \x81\x31\x81\x31\n", "1", "2", /not UTF-8/, true)
    await refusedEdit("K \x1b$BK\\\x1b(B\n", "K", "J", /not UTF-8/, true)
    assert.equal(await edited("\xef\xbb\xbfa\n", "\uFEFFa", "\uFEFFb"), "\xef\xbb\xbfb\n")
  })

  await t.test("a dangling link is followed as the kernel would", async () => {
    fs.symlinkSync(place.folder("project/far/away"), place.path("near"))
    fs.symlinkSync("near/../made", place.path("dangling"))
    await server.ok("write", { filePath: "dangling", content: "a" })
    assert.equal(place.read("dangling"), "a")
  })

  await t.test("an ambiguous match is refused", async () => {
    const twoIndents = "def f():\n    if a:\n        return 1\n    return 1\n"
    await refusedEdit(twoIndents, "return 1", "return 2", /ambiguous/)
    await refusedEdit(twoIndents, "\treturn 1", "\treturn 2", /ambiguous/)
    await refusedEdit("aaa\n", "aa", "b", /ambiguous/)
    await refusedEdit("ab\n\ncd\n", "  ", "X", /ambiguous/, true)
    await refusedPatch(twoIndents, ["@@", "-return 1", "+return 2"], /ambiguous/)
  })
})

test("an approval covers the diff that it showed, and holds no lock", async (t) => {
  const asking = await serve(t, { files: { a: "one\n    two\n" } })
  const { place } = asking
  const edit = await asking.asks(
    "edit",
    { filePath: "a", oldString: "two", newString: "2" },
    "edit",
  )
  assert.match(edit.permission.metadata.diff, /^ one\n- {4}two\n\+ {4}2$/m)
  const add = await asking.asks("write", { filePath: "b", content: "mine" }, "edit")

  const other = await serve(t, { place, env: ALLOW_ALL })
  await other.ok("edit", { filePath: "a", oldString: "two", newString: "two more" })
  place.write("b", "theirs")
  for (const job of [edit, add]) assert.match((await asking.reply(job)).text, /stale/)
  assert.deepEqual([place.read("a"), place.read("b")], ["one\n    two more\n", "theirs"])
})

test("approved changes to one file all land, if each is still the same", async (t) => {
  const words = ["one", "two", "three", "four", "five"]
  const server = await serve(t, { files: { a: `${words.join("\n")}\n`, b: "x\n-\nx\n" } })
  const edit = (word) => ({ filePath: "a", oldString: word, newString: `${word}\nmore` })
  const jobs = await Promise.all(words.map((word) => server.asks("edit", edit(word), "edit")))
  for (const job of await Promise.all(jobs.map((job) => server.reply(job))))
    assert.equal(job.status, "completed", job.text)
  assert.equal(server.place.read("a"), words.map((word) => `${word}\nmore\n`).join(""))

  // Both showed a change of the first x. The second would now change the other, or find nothing.
  const ofFirst = patch("*** Update File: b", "@@", "-x", "+y")
  const first = await server.asks("apply_patch", ofFirst, "edit")
  const second = await server.asks("apply_patch", ofFirst, "edit")
  const third = await server.asks(
    "edit",
    { filePath: "b", oldString: "x\n-", newString: "z" },
    "edit",
  )
  assert.equal((await server.reply(first)).status, "completed")
  for (const job of [second, third]) assert.match((await server.reply(job)).text, /stale/)
  assert.equal(server.place.read("b"), "y\n-\nx\n")
})

test("a call that is cancelled before it runs writes nothing", async (t) => {
  const server = await serve(t, { env: { ...ALLOW_ALL, OPENCODE_MCP_WAIT_MAX_SECONDS: "0" } })
  await server.settled(await server.call("glob", { pattern: "*" }))
  const worker = await server.workerPid()
  process.kill(worker, "SIGSTOP")
  const jobs = [
    await server.call("write", { filePath: "a", content: "x" }),
    await server.call("bash", { command: "touch b" }),
  ]
  const cancels = jobs.map(({ job_id }) => server.call("opencode_job_cancel", { job_id }))
  await eventually("both cancels to arrive", async () => {
    const listed = (await server.call("opencode_job_list")).jobs
    return listed.every(({ status }) => status !== "running")
  })
  process.kill(worker, "SIGCONT")
  assert.deepEqual(
    (await Promise.all(cancels)).map(({ status }) => status),
    ["cancelled", "cancelled"],
  )
  assert.deepEqual(fs.readdirSync(server.place.root), [])
})

test("a full disk keeps the old content, fails that job alone, and is named", async (t) => {
  const place = new Place(t, { env: ALLOW_ALL })
  const homes = place.folder(`${place.state}/homes`)
  // Small file systems for the project and the private homes, which only this server sees.
  const mounts =
    'mount -t tmpfs -o size=256k none "$1" && mount -t tmpfs -o size=2m none "$2" && shift 2 && exec "$@"'
  const server = await serve(t, {
    place,
    launch: (line) => ["unshare", "-Urm", "sh", "-c", mounts, "sh", place.root, homes, ...line],
  })
  await server.sh("echo old > a; echo old > b; ln b c")
  const large = "x".repeat(400000)
  await server.fails("write", { filePath: "a", content: large }, /No space left/)
  await server.fails("edit", { filePath: "b", oldString: "old", newString: large }, /No space left/)
  await server.fails(
    "apply_patch",
    patch("*** Update File: a", "@@", "-old", "+new", "*** Add File: d", `+${large}`),
    /No space left/,
  )
  assert.equal(await server.sh("ls -A; cat a b"), "a\nb\nc\nold\nold\n")

  const worker = await server.workerPid()
  const flood = await server.fails(
    "bash",
    { command: "seq 2000000" },
    /could not be saved: No space left/,
  )
  assert.match(flood.text, /\n2000000\n/)
  assert.equal(await server.sh("echo alive"), "alive\n")
  assert.equal(await server.workerPid(), worker)
})
