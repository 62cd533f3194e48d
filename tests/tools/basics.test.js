// Each tool doing its ordinary job, on each transport.
import assert from "node:assert/strict"
import fs from "node:fs"
import test from "node:test"
import { ALLOW_ALL } from "../support/place.js"
import { patch, serve, TRANSPORTS } from "../support/servers.js"
import { PNG, website } from "../support/web.js"

const NATIVE = [
  "read",
  "write",
  "edit",
  "apply_patch",
  "glob",
  "grep",
  "bash",
  "webfetch",
  "todowrite",
]

for (const transport of TRANSPORTS) {
  test(`the tools over ${transport}`, async (t) => {
    const files = {
      "src/a.txt": "one\ntwo\n",
      "日本語 😀.txt": "こんにちは 🌍\n",
      "dot.png": PNG,
      "a.pdf": "%PDF-1.4\n",
    }
    const server = await serve(t, { transport, files, env: ALLOW_ALL })
    const { place } = server

    await t.test(
      "the list has upstream's tools and ours, with plain schemas and every hint",
      async () => {
        const { tools } = await server.client.listTools()
        assert.deepEqual(
          tools.slice(0, 9).map(({ name }) => name),
          NATIVE,
        )
        assert.equal(tools.length, 22)
        for (const { name, inputSchema, annotations } of tools) {
          assert.equal(inputSchema.type, "object", name)
          for (const hint of ["readOnlyHint", "destructiveHint", "openWorldHint"]) {
            assert.equal(typeof annotations[hint], "boolean", name)
          }
        }
        const tool = (wanted) => tools.find(({ name }) => name === wanted)
        assert.deepEqual(tool("edit").inputSchema.required, ["filePath", "oldString", "newString"])
        assert.match(tool("bash").description, /\$TMPDIR\/opencode/)
        assert.deepEqual(
          [tool("read").annotations.readOnlyHint, tool("bash").annotations.readOnlyHint],
          [true, false],
        )
      },
    )

    await t.test("opencode_native_info", async () => {
      const { upstream, directory, tools, llm_delegation } =
        await server.call("opencode_native_info")
      assert.deepEqual(Object.keys(upstream), ["version", "commit", "bun"])
      assert.deepEqual([directory, tools, llm_delegation], [place.root, NATIVE, false])
    })

    await t.test("read gives the native output and nothing more", async () => {
      const job = await server.ok("read", { filePath: "src/a.txt", offset: null })
      assert.match(job.text, /<content>\n1: one\n2: two\n\n\(End of file - total 2 lines\)/)
      assert.equal(job.text, job.result.output)
      assert.match((await server.ok("read", { filePath: place.root })).text, /^src\/$/m)
      await server.fails("read", { filePath: "src/a.tx" }, /Did you mean.*\n.*a\.txt/)
      await server.fails("read", { filePath: 5 }, /invalid arguments/)
    })

    await t.test("an image is an MCP image, and a PDF a resource", async () => {
      const [, image] = (await server.ok("read", { filePath: "dot.png" })).content
      assert.deepEqual(image, {
        type: "image",
        data: PNG.toString("base64"),
        mimeType: "image/png",
      })
      const [, { resource }] = (await server.ok("read", { filePath: "a.pdf" })).content
      assert.deepEqual([resource.mimeType, atob(resource.blob)], ["application/pdf", "%PDF-1.4\n"])
    })

    await t.test("write, edit and apply_patch", async () => {
      await server.ok("write", { filePath: "new/deep/b.txt", content: "alpha\nbeta\n" })
      const edit = await server.ok("edit", {
        filePath: "new/deep/b.txt",
        oldString: "beta",
        newString: "gamma",
      })
      assert.match(edit.result.metadata.diff, /^-beta\n\+gamma$/m)
      assert.equal(edit.result.metadata.filediff.additions, 1)
      const moved = [
        "*** Update File: new/deep/b.txt",
        "*** Move to: c.txt",
        "@@",
        " alpha",
        "-gamma",
        "+delta",
      ]
      const job = await server.ok("apply_patch", patch("*** Add File: d.txt", "+new", ...moved))
      assert.deepEqual(
        job.result.metadata.files.map(({ type, additions }) => [type, additions]),
        [
          ["add", 1],
          ["move", 1],
        ],
      )
      assert.deepEqual(
        [place.read("c.txt"), place.read("d.txt"), place.exists("new/deep/b.txt")],
        ["alpha\ndelta\n", "new\n", false],
      )
      await server.ok("apply_patch", patch("*** Delete File: d.txt"))
      assert.equal(place.exists("d.txt"), false)
    })

    await t.test("glob and grep", async () => {
      assert.equal(
        (await server.ok("glob", { pattern: "src/*.txt" })).text,
        place.path("src/a.txt"),
      )
      const found = await server.ok("grep", { pattern: "tw.", include: "*.txt" })
      assert.equal(found.text, `Found 1 matches\n${place.path("src/a.txt")}:\n  Line 2: two\n`)
    })

    await t.test("Unicode in names, contents and commands", async () => {
      await server.ok("edit", {
        filePath: "日本語 😀.txt",
        oldString: "🌍",
        newString: "世界 👩‍💻",
      })
      assert.equal(place.read("日本語 😀.txt"), "こんにちは 世界 👩‍💻\n")
      assert.match(
        (await server.ok("grep", { pattern: "世界" })).text,
        /日本語 😀\.txt:\n {2}Line 1: こんにちは 世界 👩‍💻/,
      )
      assert.equal(await server.sh("cat 日本語*"), "こんにちは 世界 👩‍💻\n")
      // Upstream cuts a line at 2,000 UTF-16 units, here inside a character.
      place.write("long.txt", `a${"😀".repeat(1500)}\n`)
      assert.match((await server.ok("read", { filePath: "long.txt" })).text, /line truncated/)
    })

    await t.test("bash, whose non-zero exit is still completed", async () => {
      assert.equal(
        await server.sh("pwd; echo err > /dev/stderr; echo out"),
        `${place.root}\nerr\nout\n`,
      )
      assert.equal(
        (await server.ok("bash", { command: "pwd", workdir: "src" })).text,
        `${place.path("src")}\n`,
      )
      const job = await server.ok("bash", { command: "exit 3" })
      assert.deepEqual(
        [job.isError, job.result.metadata.exit, job.text],
        [false, 3, "(no output)\nExit status 3."],
      )
    })

    await t.test("a truncated output can be read and searched, and nothing beside it", async () => {
      const { outputPath } = (await server.ok("bash", { command: "seq 100000" })).result.metadata
      assert.match(
        (await server.ok("read", { filePath: outputPath, limit: 2 })).text,
        /1: 1\n2: 2\n.*\n.*of 100000\./,
      )
      assert.match(
        (await server.ok("grep", { pattern: "^54321$", path: outputPath })).text,
        /Line 54321: 54321/,
      )
      await server.fails("read", { filePath: `${outputPath}/../..` }, /outside the project/)
      await server.fails("write", { filePath: outputPath, content: "" }, /outside the project/)
    })

    await t.test("webfetch names itself", async (t) => {
      const site = await website(t, {
        "/": ["text/html", "<h1>Héllo</h1><script>x</script>"],
        "/i": ["image/png", PNG],
      })
      assert.equal((await server.ok("webfetch", { url: site.url })).text, "# Héllo")
      assert.equal(
        (await server.ok("webfetch", { url: `${site.url}/i` })).content[1].data,
        PNG.toString("base64"),
      )
      await server.fails("webfetch", { url: `${site.url}/missing` }, /HTTP status 404/)
      assert.match(site.requests[0].headers["user-agent"], /^notioncode\/\d/)
    })

    await t.test("todowrite gives the list back", async () => {
      const todos = [{ content: "Write the tést", status: "in_progress", priority: "high" }]
      const { result } = await server.ok("todowrite", { todos })
      assert.deepEqual(result.metadata.todos, todos)
      assert.deepEqual(JSON.parse(result.output), todos)
    })

    await t.test("an unknown tool starts nothing", async () => {
      const before = (await server.call("opencode_job_list")).jobs.length
      for (const name of ["task", "question", "lsp", "nothing"])
        await server.fails(name, { prompt: "x" }, /Unknown tool/)
      assert.equal((await server.call("opencode_job_list")).jobs.length, before)
    })

    await t.test("paths cannot leave the root", async () => {
      const secret = place.write("../project-other/secret.txt", "canary")
      fs.symlinkSync(secret, place.path("link"))
      fs.symlinkSync(place.path("../project-other"), place.path("folder"))
      fs.symlinkSync(place.path("../project-other/absent"), place.path("dangling"))
      for (const filePath of [
        "../project-other/secret.txt",
        secret,
        "link",
        "folder/secret.txt",
        "dangling",
        "folder/x/y",
      ]) {
        const outside = /project-other.* is outside the project/
        await server.fails("read", { filePath }, outside)
        await server.fails("write", { filePath, content: "x" }, outside)
        await server.fails("edit", { filePath, oldString: "canary", newString: "x" }, outside)
        await server.fails(
          "apply_patch",
          patch(`*** Update File: ${filePath}`, "@@", "-canary", "+x"),
          outside,
        )
        await server.fails(
          "apply_patch",
          patch("*** Update File: c.txt", `*** Move to: ${filePath}`),
          outside,
        )
        await server.fails("grep", { pattern: "canary", path: filePath }, outside)
        await server.fails("glob", { pattern: "*", path: filePath }, outside)
      }
      await server.fails("bash", { command: "true", workdir: "folder" }, /outside the project/)
      assert.equal((await server.ok("grep", { pattern: "canary" })).text, "No files found")
      assert.deepEqual(fs.readdirSync(place.path("../project-other")), ["secret.txt"])
      assert.equal(place.read(secret), "canary")
    })
  })
}
