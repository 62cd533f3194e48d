// Large or odd input gets a bounded answer.
import assert from "node:assert/strict"
import { execFileSync } from "node:child_process"
import fs from "node:fs"
import test from "node:test"
import { gzipSync } from "node:zlib"
import { ALLOW_ALL } from "../support/place.js"
import { patch, serve } from "../support/servers.js"
import { PNG, website } from "../support/web.js"

const lines = (count, word) => Array.from({ length: count }, (_, index) => `${word} ${index}`)

function assertFits({ text, isError, content, ...structured }, budget) {
  for (const form of [text, structured])
    assert.ok(Buffer.byteLength(JSON.stringify(form)) <= budget)
  assert.ok(text.isWellFormed() && !text.includes("\uFFFD"))
}

test("large files", async (t) => {
  const server = await serve(t, { env: ALLOW_ALL })
  const { place } = server

  await t.test("a full rewrite succeeds with every tool", async () => {
    const [a, b, c, d] = ["a", "b", "c", "d"].map((word) => lines(20000, word))
    place.write("f", `${a.join("\n")}\n`)
    const replace = (old, next) =>
      patch(
        "*** Update File: f",
        "@@",
        ...old.map((line) => `-${line}`),
        ...next.map((line) => `+${line}`),
      )
    for (const [tool, input] of [
      ["write", { filePath: "f", content: `${b.join("\n")}\n` }],
      ["edit", { filePath: "f", oldString: b.join("\n"), newString: c.join("\n") }],
      ["apply_patch", replace(c, d)],
      ["edit", { filePath: "f", oldString: "d", newString: "e", replaceAll: true }],
    ]) {
      const job = await server.ok(tool, input)
      assertFits(job, 65536)
      assert.equal(
        (job.result.metadata.filediff ?? job.result.metadata.files?.[0])?.additions ?? 20000,
        20000,
      )
    }
    assert.equal(place.read("f"), `${lines(20000, "e").join("\n")}\n`)
  })

  await t.test(
    "a file past the limit is refused, and so is an edit that would make one",
    async () => {
      fs.truncateSync(place.write("huge", "start\n"), 100e6)
      await server.fails(
        "edit",
        { filePath: "huge", oldString: "start", newString: "x" },
        /32 MiB limit/,
      )
      await server.fails("write", { filePath: "huge", content: "x" }, /32 MiB limit/)
      place.write("many", "a".repeat(1e6))
      await server.fails(
        "edit",
        { filePath: "many", oldString: "a", newString: "b".repeat(5000), replaceAll: true },
        /32 MiB limit/,
      )
      assert.equal(fs.statSync(place.path("huge")).size, 100e6)
    },
  )

  await t.test("a near miss on a very long line is refused", async () => {
    const long = "abcdefghij".repeat(2000)
    place.write("long", `start\n${long}\nend\n`)
    assertFits(
      await server.fails(
        "edit",
        { filePath: "long", oldString: `start\n${long}!\nend`, newString: "x" },
        /nearest/,
      ),
      65536,
    )
  })

  await t.test("a few lines of a large file come with its true length", async () => {
    for (const [ending, last] of [
      ["\n", "\n"],
      ["\r\n", ""],
      ["\r", "\r"],
      ["\n", "\r"],
    ]) {
      place.write(
        "tall",
        `${lines(5000, "é".repeat(9)).join("\n")}\n${lines(150000, "line").join(ending)}${last}`,
      )
      for (const offset of [1, 4000]) {
        const { text, result } = await server.ok("read", { filePath: "tall", offset, limit: 3 })
        assert.ok(
          text.includes(` ${offset + 1}\n\n(Showing lines ${offset}-${offset + 2} of 155000.`),
          text,
        )
        assert.equal(result.metadata.display.totalLines, 155000)
      }
      assert.match(
        (await server.ok("read", { filePath: "tall", offset: 155000 })).text,
        /line 149999\n\n.*total 155000 lines/,
      )
    }
  })

  await t.test("a FIFO is refused", async () => {
    execFileSync("mkfifo", [place.path("pipe")])
    for (const [tool, input] of [
      ["read", {}],
      ["write", { content: "x" }],
      ["edit", { oldString: "a", newString: "b" }],
    ]) {
      await server.fails(tool, { filePath: "pipe", ...input }, /not a regular file/)
    }
    await server.fails("grep", { pattern: "a", path: "pipe" }, /not a regular file/)
  })

  await t.test("the edit of one 10 MB line fits the budget", async () => {
    place.write("line", `${"é".repeat(2.5e6)}middle${"é".repeat(2.5e6)}`)
    assertFits(
      await server.ok("edit", { filePath: "line", oldString: "middle", newString: "centre" }),
      65536,
    )
    assert.equal(place.read("line").indexOf("centre"), 2.5e6)
  })

  await t.test("an image is one by its content, and has a limit", async () => {
    fs.truncateSync(place.write("large.png", PNG), 50e6)
    await server.fails("read", { filePath: "large.png" }, /attachment limit/)
    place.write("text.png", "only text\n")
    const job = await server.ok("read", { filePath: "text.png" })
    assert.deepEqual([job.content.length, job.text.includes("1: only text")], [1, true])
  })
})

test("every reply fits a small budget, and says how to go on", async (t) => {
  const files = { big: `${lines(900, '😀"\t').join("\n")}\n` }
  const env = { OPENCODE_MCP_PERMISSIONS: '{"bash":"allow"}', OPENCODE_MCP_REPLY_BYTES: "4096" }
  const server = await serve(t, { files, env })
  const seen = []
  for (let offset = 1; offset;) {
    const job = await server.ok("read", { filePath: "big", offset })
    assertFits(job, 4096)
    seen.push(...Array.from(job.text.matchAll(/^\d+: (.*)$/gm), ([, line]) => line))
    offset = Number(/Use offset=(\d+)/.exec(job.text)?.[1])
  }
  assert.deepEqual(seen, lines(900, '😀"\t'))

  const command = await server.ok("bash", { command: "cat big" })
  assert.equal(fs.readFileSync(command.result.metadata.outputPath, "utf8"), files.big)
  assert.ok(
    command.text.includes(command.result.metadata.outputPath) && command.text.endsWith(" 899\n"),
  )
  const request = await server.asks(
    "write",
    { filePath: "big", content: "\x01".repeat(50000) },
    "edit",
  )
  const others = [
    await server.ok("grep", { pattern: "." }),
    await server.call("opencode_job_list"),
    await server.call("opencode_permissions_pending"),
  ]
  for (const job of [command, request, ...others]) assertFits(job, 4096)
  assert.equal((await server.reply(request)).status, "completed")
})

test("odd search results and patterns", async (t) => {
  const files = {
    "plain.txt": "needle\n",
    "latin.txt": Buffer.from("caf\xe9 needle\n", "latin1"),
    "long.txt": `needle${"x".repeat(70000)}\n`,
  }
  const server = await serve(t, {
    files: { ...files, "new\nline": "needle\n", "late.bin": `needle\n${"x\n".repeat(100000)}\0` },
  })
  fs.writeFileSync(Buffer.from(`${server.place.root}/bad\xff`, "latin1"), "needle\n")
  const { text, result } = await server.ok("grep", { pattern: "needle" })
  assert.equal(result.metadata.matches, 6)
  for (const name of ["plain.txt", "latin.txt", "long.txt", "new\nline", "bad\uFFFD"])
    assert.ok(text.includes(`${server.place.path(name)}:\n`), name)
  assert.ok(text.length < 4000)
  assert.equal((await server.ok("glob", { pattern: "*" })).result.metadata.count, 6)

  await server.fails("glob", { pattern: "[a" }, /Invalid pattern "\[a"/)
  await server.fails("grep", { pattern: "a\\nb" }, /Invalid pattern "a\\\\nb"/)
  await server.fails("grep", { pattern: "a(?=b)" }, /run rg with bash/)
  assert.match((await server.ok("grep", { pattern: "absent(x)" })).text, /a regular expression/)
  await server.fails("grep", { pattern: "(" }, /Invalid pattern "\("/)
  await server.fails("grep", { pattern: "a", include: "[x" }, /Invalid pattern "\[x"/)
})

test("odd responses to webfetch", async (t) => {
  const japanese = Buffer.from("93fa967b8cea", "hex")
  const forever = (chunk, interval) => (_, response) => {
    const timer = setInterval(() => response.write(chunk), interval)
    response
      .writeHead(200, { "content-type": "text/plain" })
      .on("close", () => clearInterval(timer))
  }
  const site = await website(t, {
    "/header": ["text/html; charset=Shift_JIS", japanese],
    "/meta": ["text/html", Buffer.concat([Buffer.from('<meta charset="shift_jis">'), japanese])],
    "/pdf": ["application/pdf", "%PDF-1.4\n\0"],
    "/zip": ["application/zip", "PK\x03\x04\0"],
    "/gzip": ["text/plain", gzipSync("small"), { "content-encoding": "gzip" }],
    "/bomb": ["text/plain", gzipSync(Buffer.alloc(200e6, "a")), { "content-encoding": "gzip" }],
    "/endless": forever(Buffer.alloc(1e6, "a"), 5),
    "/drip": forever("a", 100),
    "/large": ["text/html", "<p>some <b>words</b></p>\n".repeat(42000)],
    "/minified": ["application/json", JSON.stringify(Array(20000).fill("é1"))],
    "/cyrillic": ["text/plain; charset=windows-1251", Buffer.from("e4e0", "hex")],
    "/bogus": ["text/plain; charset=utf8mb4", "é"],
    "/mention": ["text/markdown", 'é <meta charset="iso-8859-1">'],
    "/not-an-image": ["image/png", "<p>Not found</p>"],
    "/gap": ["text/html", `<pre>a${"\n".repeat(100000)}b</pre>`],
    "/deep": ["text/html", `${"<div>".repeat(15000)}deep`],
  })
  const server = await serve(t, { env: ALLOW_ALL })
  const fetched = (route) => server.ok("webfetch", { url: site.url + route })
  for (const route of ["/header", "/meta"]) assert.equal((await fetched(route)).text, "日本語")
  assert.equal((await fetched("/pdf")).content[1].resource.mimeType, "application/pdf")
  assert.equal((await fetched("/gzip")).text, "small")
  await server.fails("webfetch", { url: `${site.url}/zip` }, /binary/)
  for (const route of ["/bomb", "/endless"])
    await server.fails("webfetch", { url: site.url + route }, /too large/)
  await server.fails("webfetch", { url: `${site.url}/drip`, timeout: 1 }, /timed out after 1 s/)
  assert.match((await fetched("/deep")).text, /^deep/)

  assert.match((await fetched("/minified")).text, /^\["é1",.{20000,}\n\n\.\.\.\d+ bytes truncated/)
  for (const [route, text] of [
    ["/cyrillic", /^да$/],
    ["/bogus", /^é\n.*read as UTF-8/],
    ["/mention", /^é </],
    ["/not-an-image", /Not found/],
    ["/gap", /plain text\.$/],
  ]) {
    assert.match((await fetched(route)).text, text)
  }
  const large = await fetched("/large")
  assert.match(large.text, /^some words\n.*plain text\.$/s)
  assert.equal(site.requests.filter(({ url }) => url === "/large").length, 1)
  assert.match(
    (await server.ok("read", { filePath: large.result.metadata.outputPath, offset: 42000 })).text,
    /42000: some words/,
  )
})
