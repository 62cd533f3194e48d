// After any edit or patch of any bytes, either the job failed and the file is unchanged, or only
// touched lines differ.
import assert from "node:assert/strict"
import { isUtf8 } from "node:buffer"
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
  "\0",
  "@@",
  "***",
  "-",
]

/** Lines as `{body, ending}`. With `numbered`, each line that has text is unlike any other. */
function makeLines({ next, pick }, numbered) {
  const endings = pick([["\n"], ["\r\n"], ["\r"], ["\n", "\r\n"]])
  const pieces = next(2) ? PIECES : PIECES.slice(0, 4)
  const lines = Array.from({ length: 1 + next(9) }, (_, index) => {
    const text = () => Array.from({ length: next(3) }, () => pick(pieces)).join("")
    const body = next(6) ? `${text()}${numbered ? `<${index}>` : "x"}${text()}` : ""
    return {
      body: body.replace(index ? /^$/ : /^\xef\xbb\xbf+/, ""),
      ending: pick(endings),
    }
  })
  if (lines.at(-1).body && !next(3)) lines.at(-1).ending = ""
  return lines
}

const join = (lines) => lines.map(({ body, ending }) => body + ending).join("")
/** A line as a model quotes it from `read`, now and then with other white space. */
const quote = ({ next }, { body }) => {
  const shown = body.replace(/\xef\xbb\xbf|[\x80-\xff].*/g, (part) => {
    const bytes = Buffer.from(part, "latin1")
    return isUtf8(bytes) ? bytes.toString() : new TextDecoder("windows-1252").decode(bytes)
  })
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
        middle.split(/\r\n?|\n/).length === added.length + (lines[at].ending ? 1 : 0)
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

/** Each gap and mark as a file may have it, and as a model then quotes it. */
const GAPS = [
  [" ", " "],
  ["\t", " "],
  ["\t", "    "],
  ["   ", " "],
  ["\u00A0", " "],
  ["’", "'"],
  [" — ", " - "],
  ["…", "..."],
]

test("a loose match changes only what differs between the old and the new text", async (t) => {
  const server = await serve(t, { env: ALLOW_ALL })
  const { next, pick } = random(5)
  for (let index = 0; index < CASES; index++) {
    const levels = [pick(["\t", "  ", "    "]), pick(["\t", "  ", "    "])]
    const ending = pick(["\n", "\r\n"])
    let words = 0
    const word = () => `w${words++}x`
    const lines = [0, 1, 2, 1 + next(2), next(3)].map((depth) => ({
      depth,
      words: [word(), word(), word()],
      gaps: [pick(GAPS), pick(GAPS)],
      ends: [pick(["", " ", "\t"]), ""],
    }))
    // Side 0 is the file's spelling, and side 1 the model's.
    const spell =
      (side) =>
      ({ depth, words, gaps, ends }) =>
        levels[side].repeat(depth) +
        words.map((word, at) => word + (gaps[at] ?? ends)[side]).join("")
    const target = next(lines.length)
    const old = lines[target]
    const changed = { ...old, words: old.words.with(next(3), word()) }
    const added = { depth: old.depth + next(2), words: [word()], gaps: [], ends: ["", ""] }
    const successors = pick([[changed], [changed, added], [old, added], []])
    const result = lines.toSpliced(target, 1, ...successors)
    const file = (lines) => lines.map((line) => spell(0)(line) + ending).join("")
    const quote = (lines, sign = "") => lines.map((line) => sign + spell(1)(line))

    server.place.write("f", file(lines))
    const hunk = [
      ...quote(lines.slice(0, target), " "),
      ...quote([old], "-"),
      ...quote(successors, "+"),
      ...quote(lines.slice(target + 1), " "),
    ]
    const [oldString, newString] = [lines, result].map((lines) => quote(lines).join("\n"))
    const [tool, input] = next(2)
      ? ["edit", { filePath: "f", oldString, newString }]
      : ["apply_patch", patch("*** Update File: f", "@@", ...hunk)]
    const job = await server.call(tool, input)
    const context = JSON.stringify({ index, before: file(lines), input, reply: job.text })
    assert.equal(server.place.read("f"), file(result), context)
  }
})

test("a patch of random lines is refused or applied whole", async (t) => {
  const server = await serve(t, { env: ALLOW_ALL })
  const { next, pick } = random(3)
  const changes = [" a", " b", "c", "-a", "-b", "-c", "+new", "+new", "+new"]
  const wrapping = [
    ...["@@", "@@", "@@ a", "@@ -2,1 +2,1 @@", "@@ -", "", " ", "---", "***", "new", "\r", "\0"],
    ...["*** End of File", "*** Update File: f", "*** Begin Patch", "*** End Patch"],
    ...["--- a/f\n+++ b/f\n@@", "diff --git a/f b/f", "\\ No newline at end of file"],
  ]
  let landed = 0
  for (let index = 0; index < CASES * 2; index++) {
    const lines = Array.from({ length: 1 + next(6) }, () => pick(next(2) ? changes : wrapping))
    server.place.write("f", "a\nb\nc\n")
    const job = await server.call("apply_patch", patch("*** Update File: f", ...lines))
    const after = server.place.read("f")
    const context = JSON.stringify({ lines, after, reply: job.text })
    if (job.isError) {
      assert.match(job.text, /apply_patch verification failed/, context)
      assert.equal(after, "a\nb\nc\n", context)
      continue
    }
    landed++
    const present = after.split("\n").filter(Boolean)
    const isNew = (line) => line === "new"
    assert.deepEqual(
      present.filter((line) => !isNew(line)),
      ["a", "b", "c"].filter((line) => !lines.includes(`-${line}`)),
      context,
    )
    const added = lines.filter((line) => line === "+new")
    assert.equal(present.filter(isNew).length, added.length, context)
  }
  assert.ok(landed > CASES / 4, `only ${landed} patches landed`)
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
