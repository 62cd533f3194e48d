// After any edit or patch of any bytes, either the job failed and the file is unchanged, or only
// touched lines differ.
import assert from "node:assert/strict"
import test from "node:test"
import { ALLOW_ALL, random } from "../support/place.js"
import { patch, serve } from "../support/servers.js"

const CASES = 400
/**
 * As Latin-1: legacy bytes, UTF-8, a stray BOM, the characters that we escape with, and what
 * parsers trip on.
 */
const PIECES = [
  "a",
  "b c",
  " ",
  "\t",
  "\xe9",
  "\x95\x5c",
  "\xc3\xa9",
  "\xef\xbb\xbf",
  "\xf4\x8f\xb8\x8d",
  "$&",
  "\r",
  "\0",
  "@@",
  "***",
  "-",
]

/** Lines as `{body, ending}`. With `numbered`, each line that has text is unlike any other. */
function makeLines({ next, pick }, numbered) {
  const endings = pick([["\n"], ["\r\n"], ["\n", "\r\n"]])
  const pieces = next(2) ? PIECES : PIECES.slice(0, 4)
  const lines = Array.from({ length: 1 + next(9) }, (_, index) => {
    const text = () => Array.from({ length: next(3) }, () => pick(pieces)).join("")
    const body = next(6) ? `${text()}${numbered ? `<${index}>` : "x"}${text()}` : ""
    return {
      body: body.replace(/\r+$/, "").replace(index ? /^$/ : /^\xef\xbb\xbf+/, ""),
      ending: pick(endings),
    }
  })
  if (lines.at(-1).body && !next(3)) lines.at(-1).ending = ""
  return lines
}

const join = (lines) => lines.map(({ body, ending }) => body + ending).join("")
/** A line as a model quotes it from `read`, now and then with other white space. */
const quote = ({ next }, { body }) => {
  const shown = Buffer.from(body, "latin1").toString()
  return next(5) ? shown : shown.trim()
}

async function check(t, seed, change) {
  const server = await serve(t, { env: ALLOW_ALL })
  const dice = random(seed)
  let landed = 0
  for (let index = 0; index < CASES; index++) {
    const numbered = dice.next(4) > 0
    const lines = makeLines(dice, numbered)
    const before = (dice.next(6) ? "" : "\xef\xbb\xbf") + join(lines)
    const start = dice.next(lines.length)
    const quoted = lines.slice(start, start + 1 + dice.next(3)).map((line) => quote(dice, line))
    const target = dice.next(quoted.length)
    const added = Array.from({ length: 1 + dice.next(2) }, (_, count) => `NEW${count}$$`)

    server.place.write("f", Buffer.from(before, "latin1"))
    const [tool, input] = change(quoted, target, added)
    const job = await server.call(tool, input)
    const after = server.place.read("f", "latin1")
    const context = JSON.stringify({ index, before, input, after, reply: job.text })
    if (job.isError) {
      assert.equal(after, before, context)
      continue
    }
    landed++
    // Exactly one line gave way to the new ones. If the quote says which, it is that one.
    const bom = before.slice(0, before.length - join(lines).length)
    const isReplaced = (at) => {
      const [head, tail] = [bom + join(lines.slice(0, at)), join(lines.slice(at + 1))]
      const middle = after.slice(head.length, after.length - tail.length)
      return (
        after.startsWith(head) &&
        after.endsWith(tail) &&
        middle.match(/NEW\d\$\$/g)?.join() === added.join() &&
        middle.split("\n").length === added.length + (lines[at].ending ? 1 : 0)
      )
    }
    const known = numbered && quoted.some((line) => line.includes("<"))
    assert.ok(known ? isReplaced(start + target) : lines.some((_, at) => isReplaced(at)), context)
  }
  assert.ok(landed > CASES / 2, `only ${landed} of ${CASES} changes landed`)
}

test("edit", (t) =>
  check(t, 1, (quoted, target, added) => {
    const context = quoted.join("") ? quoted : ["absent"]
    return [
      "edit",
      {
        filePath: "f",
        oldString: context.join("\n"),
        newString: context.toSpliced(target, 1, ...added).join("\n"),
      },
    ]
  }))

test("apply_patch", (t) =>
  check(t, 2, (quoted, target, added) => {
    const lines = quoted.flatMap((line, at) =>
      at === target ? [`-${line}`, ...added.map((text) => `+${text}`)] : [` ${line}`],
    )
    return ["apply_patch", patch("*** Update File: f", "@@", ...lines)]
  }))

test("a patch of random lines is refused or applied whole", async (t) => {
  const server = await serve(t, { env: ALLOW_ALL })
  const { next, pick } = random(3)
  const vocabulary = [
    "@@",
    "@@",
    "@@ a",
    " a",
    " b",
    "-a",
    "-b",
    "+new",
    "+new",
    "",
    "new",
    "*** End of File",
    "*** Update File: f",
  ]
  let landed = 0
  for (let index = 0; index < CASES; index++) {
    const lines = ["@@", ...Array.from({ length: 1 + next(4) }, () => pick(vocabulary))].slice(
      next(8) ? 0 : 1,
    )
    server.place.write("f", "a\nb\nc\n")
    const job = await server.call("apply_patch", patch("*** Update File: f", ...lines))
    const removed = job.isError
      ? []
      : lines.filter((line) => line[0] === "-").map((line) => line[1])
    const added = job.isError ? [] : lines.filter((line) => line.endsWith("new"))
    const after = server.place.read("f").split("\n")
    const context = JSON.stringify({ lines, after, reply: job.text })
    assert.deepEqual(
      after.filter((line) => line !== "new"),
      ["a", "b", "c", ""].filter((line) => !removed.includes(line)),
      context,
    )
    assert.equal(after.filter((line) => line === "new").length, added.length, context)
    if (!job.isError) landed++
  }
  assert.ok(landed > CASES / 10, `only ${landed} of ${CASES} patches landed`)
})

test("no line that rules for harmless commands allow has an effect", async (t) => {
  const rules = {
    bash: { "echo *": "allow", "ls *": "allow", "printf *": "allow", "test *": "allow" },
  }
  const server = await serve(t, { env: { OPENCODE_MCP_PERMISSIONS: JSON.stringify(rules) } })
  const { next, pick } = random(4)
  const words = [
    " ",
    " ",
    " ",
    "echo ",
    "ls ",
    "a",
    "touch f",
    ";",
    "&&",
    "|",
    "&",
    "\n",
    "'",
    '"',
    "\\",
    "#",
    ">",
    "f",
    "2>&1",
    ">/dev/null",
  ]
  words.push(
    "$(",
    ")",
    "`",
    "${x:-",
    "}",
    "<(",
    "x=",
    "$x",
    "printf -v ",
    "test -v ",
    "'a[$(touch f)]'",
    "cd .",
    "{ ",
    "$'",
    "<<",
    ">&",
  )
  let ran = 0
  for (let index = 0; index < CASES * 2; index++) {
    const command = `${pick(["echo ", "echo a", "ls", ""])}${Array.from({ length: 1 + next(5) }, () => pick(words)).join("")}`
    const job = await server.call("bash", { command })
    if (job.permission) await server.reply(job, "reject")
    else ran++
    assert.equal(
      server.place.exists("f") || server.place.exists("a"),
      false,
      JSON.stringify(command),
    )
  }
  assert.ok(ran > CASES / 10, `only ${ran} commands ran`)
})
