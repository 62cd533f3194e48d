// A search finds what its pattern means, keeps to the ignore rules, and says what it left out.
import assert from "node:assert/strict"
import { execFileSync } from "node:child_process"
import fs from "node:fs"
import test from "node:test"
import { serve } from "../support/servers.js"

const KEPT = [
  ".github/workflows/ci.yml",
  "app/(shop)/[id]/page.tsx",
  "logs/README.md",
  "src/a.ts",
  "src/b.js",
  "src/deep/c.test.ts",
  "top.ts",
]
const IGNORED = [
  "build/out/main.js",
  "logs/today.log",
  "node_modules/dep/index.ts",
  "node_modules/dep/only.mjs",
  "src/deep/dist/d.js",
  "src/made.ts",
]
const RULES = "node_modules/\nbuild/**\ndist\n*.log\n/src/made.ts\n"

for (const isRepository of [true, false]) {
  test(`globs ${isRepository ? "in" : "outside"} a repository`, async (t) => {
    const files = Object.fromEntries([...KEPT, ...IGNORED].map((name) => [name, `hit ${name}\n`]))
    const server = await serve(t, { files: { ...files, ".gitignore": `${RULES}# hit\n` } })
    const { root } = server.place
    if (isRepository) execFileSync("git", ["init", "-q"], { cwd: root })
    const names = ({ result }) =>
      result.output
        .split("\n")
        .filter((line) => line.startsWith(root))
        .map((line) => line.slice(root.length + 1).replace(/:$/, ""))
        .sort()

    await t.test("glob and grep's include mean the same files", async () => {
      for (const [pattern, expected, path] of [
        ["**/*", [...KEPT, ".gitignore"].sort()],
        ["*.ts", ["src/a.ts", "src/deep/c.test.ts", "top.ts"]],
        [".github/workflows/*.yml", [".github/workflows/ci.yml"]],
        ["**/*.yml", [".github/workflows/ci.yml"]],
        ["./src/*.ts", ["src/a.ts"]],
        ["./*.ts", ["top.ts"]],
        ["/src/*.ts", ["src/a.ts"]],
        [`${root}/src/*.ts`, ["src/a.ts"]],
        [`${root}/top.ts`, ["top.ts"]],
        ["../*.ts", ["src/a.ts"], "src/deep"],
        ["src/*.ts", ["src/a.ts"], "src"],
        ["src/deep", ["src/deep/c.test.ts"]],
        ["src/deep/", ["src/deep/c.test.ts"]],
        ["{src,logs}/*.{js,md}", ["logs/README.md", "src/b.js"]],
        ["{src/*.ts,src/**/a.*,**/a.ts}", ["src/a.ts"]],
        ["*.js, *.md", ["logs/README.md", "src/b.js"]],
        ["*.@(js|md)", ["logs/README.md", "src/b.js"]],
        ["*.ts !*.test.ts", ["src/a.ts", "top.ts"]],
        ["!*.ts", ["src/b.js"], "src"],
        ["src/[ab].?s", ["src/a.ts", "src/b.js"]],
        ["app/(shop)/[id]/*.tsx", ["app/(shop)/[id]/page.tsx"]],
        ["**/[id]/page.tsx", ["app/(shop)/[id]/page.tsx"]],
        ["node_modules/**/*.ts", ["node_modules/dep/index.ts"]],
        ["*.ts", ["node_modules/dep/index.ts"], "node_modules"],
        ["build/**/*.js", ["build/out/main.js"]],
        ["**/dist/*.js", ["src/deep/dist/d.js"]],
        ["logs/*.log", ["logs/today.log"]],
        ["src/made.ts", ["src/made.ts"]],
        ["src/**.ts", ["src/a.ts", "src/deep/c.test.ts"]],
        ["src\\*.ts", ["src/a.ts"]],
        ["'*.js'", ["src/b.js"]],
        ["missing/*.ts", []],
      ]) {
        assert.deepEqual(names(await server.ok("glob", { pattern, path })), expected, pattern)
        const found = await server.ok("grep", { pattern: "hit", include: pattern, path })
        assert.deepEqual(names(found), expected, `include ${pattern}`)
      }
      const inFolder = await server.ok("glob", { pattern: "**/deep" })
      assert.deepEqual(names(inFolder), ["src/deep/c.test.ts"])
    })

    await t.test("an answer says what it left out, if anything", async () => {
      for (const [tool, input, words] of [
        ["glob", { pattern: "**/*.mjs" }, /^No files found\nLeft out.*dep\/only\.mjs/],
        ["glob", { pattern: "*.log" }, /^No files found\nLeft out.*logs\/today\.log/],
        ["grep", { pattern: "only" }, /^No files found\nLeft out.*dep\/only\.mjs/],
        ["grep", { pattern: "made", path: "src" }, /^No files found\nLeft out.*src\/made\.ts/],
        ["grep", { pattern: "hit", include: "ts" }, /^No files found\nNo file was searched/],
        ["glob", { pattern: "logs/*" }, /README\.md\nLeft out.*: logs\/today\.log\./],
        ["glob", { pattern: "*.none" }, /^No files found$/],
        ["grep", { pattern: "nowhere" }, /^No files found$/],
      ]) {
        assert.match((await server.ok(tool, input)).text, words)
      }
    })
  })
}

test("a placeholder does not hide the rest of an ignored folder", async (t) => {
  const files = { "out/.gitignore": "*\n!.gitignore\n", "out/deep/a.js": "", "b.js": "" }
  const server = await serve(t, { files })
  assert.match((await server.ok("glob", { pattern: "out/**" })).result.output, /deep\/a\.js/)
  const { text } = await server.ok("glob", { pattern: "**/.gitignore" })
  assert.equal(text, server.place.path("out/.gitignore"))
})

test("a glob stays in the project", async (t) => {
  const server = await serve(t, {
    files: { "real.md": "", "../project-other/canary.md": "canary" },
  })
  const { place } = server
  fs.symlinkSync("../project-other", place.path("away"))
  fs.symlinkSync("real.md", place.path("link.md"))
  for (const pattern of ["../project-other/*", `${place.base}/**/*.md`, "away/*.md", "~/*"]) {
    await server.fails("glob", { pattern }, /outside the project/)
    await server.fails("grep", { pattern: "canary", include: pattern }, /outside the project/)
  }
  for (const pattern of ["**/canary.md", "*/../../*/canary.md", "a*/*"]) {
    assert.equal((await server.ok("glob", { pattern })).text, "No files found")
  }
  const { result } = await server.ok("glob", { pattern: "link.md" })
  assert.equal(result.output, place.path("link.md"))
})

test("grep finds the text that read shows", async (t) => {
  const server = await serve(t)
  const { place } = server
  const latin1 = (text) => Buffer.from(text, "latin1")
  const utf16 = (text) => Buffer.from(`\uFEFF${text}`, "utf16le")
  const far = `${"é".repeat(40000)} the needle is here ${"é".repeat(40000)}\nnext\n`
  const around = /Line 1: …é+ the needle is here é+…\n$/

  for (const [content, pattern, words] of [
    ["a;\r\nb\r\n", ";$", /Line 1: a;\n$/],
    ["a\r\n\r\nb\r\n", "^$", /1 matches.*Line 2: \n$/s],
    ["a\r\nb \r\n", "\\s+$", /1 matches.*Line 2: b \n$/s],
    ["a\nb\r\n", "\\r$", /1 matches.*Line 2: b\n$/s],
    ["\uFEFFa\n", "^a", /Line 1: a\n$/],
    ["a > b\na => b\n", "=>", /1 matches.*Line 2: /s],
    [utf16("a = b\na == b\n"), "== b", /1 matches.*Line 2: /s],
    ["a\n--help\n", "--help", /1 matches.*Line 2: /s],
    ["a\nb--\n", "--", /1 matches.*Line 2: /s],
    ["a\n-x\n", "-", /1 matches.*Line 2: /s],
    [far, "needle", around],
    [utf16(far), "needle", around],
    [`short\n${"x".repeat(9000)}needle\r\nnext\n`, "needle$", /Line 2: …x+needle\n$/],
    [utf16("a\r\ncafé\r\n"), "é$", /Line 2: café\n$/],
    [utf16("a\ncafé\n").swap16(), "café", /Line 2: café\n$/],
    [latin1("a\ncafé au lait\n"), "café", /Line 2: café au lait\n/],
    [latin1("café au lait\n"), "caf. au", /Line 1: café au lait\n/],
    [latin1("café au lait\n"), "caf\uFFFD au", /Line 1: café au lait\n/],
    [latin1("\x93quoted\x94\n"), "“quoted”", /Line 1: “quoted”\n/],
    [latin1("\x84Spa\xdf\x93\n"), "Spaß", /Line 1: „Spaß“\n/],
    [latin1("\xef\xbb\xbf\x84Spa\xdf\x93\n"), "^„Spaß", /Line 1: „Spaß“\n/],
    [latin1("Spa\xdf\x85\x93\n"), "Spaß", /Line 1: Spaß…“\n/],
    [latin1("caf\xe9\x85\n"), "café", /Line 1: café…\n/],
    [latin1("voil\xe0\x85\x94\n"), "voilà", /Line 1: voilà…”\n/],
    [latin1("caf\xc3\xa9\rcaf\xe9\r"), "café", /Line 1: café\n\n {2}Line 2: café\n/],
    [Buffer.from("93fa967b8cea0a", "hex"), "日本語", /^No files found\nNot UTF-8.*: f\./],
  ]) {
    place.write("f", content)
    for (const path of [".", "f"]) {
      assert.match((await server.ok("grep", { pattern, path })).text, words, `${pattern} ${path}`)
    }
  }

  place.write("f", latin1("x\ncafé"))
  place.write("g", "café\r\rcafé\r")
  place.write("h", "\n\n\ncafé\n")
  const { text } = await server.ok("grep", { pattern: "café" })
  for (const lines of ["f:\n  Line 2", "g:\n  Line 1: café\n\n  Line 3", "h:\n  Line 4"]) {
    assert.ok(text.includes(`${place.root}/${lines}: café\n`), text)
  }
})

test("no further look shows a file that needs permission", async (t) => {
  const files = {
    ".gitignore": ".env\n",
    ".env": "KEY=canary\n",
    "old.env": Buffer.from("clé=canary\r", "latin1"),
  }
  const server = await serve(t, { files })
  for (const input of [
    { pattern: "KEY" },
    { pattern: "KEY", include: ".env" },
    { pattern: "clé" },
  ]) {
    assert.doesNotMatch(JSON.stringify(await server.ok("grep", input)), /canary/)
  }
})

for (const [what, settings] of Object.entries({
  "git's usual file": { "../home/.config/git/ignore": ".idea/\n" },
  "the file that their settings name": {
    "../home/.gitconfig": "[core]\nexcludesFile = ~/ignored\n",
    "../home/ignored": ".idea/\n",
  },
})) {
  test(`a search skips what the user ignores everywhere, in ${what}`, async (t) => {
    const server = await serve(t, { files: { ...settings, ".idea/a": "hit\n", b: "hit\n" } })
    assert.match((await server.ok("grep", { pattern: "hit" })).text, /Found 1 matches\n.*\/b:/)
  })
}
