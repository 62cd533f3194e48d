// What every command owes its user: help, an example that parses, completion, exit codes and
// tasteful colour.
import assert from "node:assert/strict"
import { test } from "node:test"
import { Place } from "../support/place.js"
import { onTerminal, output } from "./support.js"

const COLOUR = "\u001b["

/** Every command below `words`, as `[words, help]`. */
async function walk(place, words = []) {
  const help = await output(place, [...words, "--help"])
  const listed = /^Commands:\n((?: .*\n)+)/m.exec(help)?.[1] ?? ""
  const found = [[words, help]]
  for (const [, name] of listed.matchAll(/^ {2}(\S+)/gm)) {
    if (name !== "help") found.push(...(await walk(place, [...words, name])))
  }
  return found
}

test("every command has help with an example, completes, and exits 2 when misused", async (t) => {
  const place = new Place(t)
  const commands = await walk(place)
  assert.ok(commands.length > 20)
  const scripts = []
  for (const shell of ["bash", "zsh", "Fish"])
    scripts.push(await output(place, ["completions", shell]))
  for (const [words, help] of commands) {
    const name = ["notioncode", ...words].join(" ")
    const examples = /^Examples?:\n(.*)/ms.exec(help)?.[1] ?? ""
    assert.match(help, /^[A-Z].{8}/, name)
    assert.ok(examples.includes(name) && !help.includes(COLOUR), name)
    assert.doesNotMatch(
      help,
      /^ +(-\w, )?--\S+( <\S+>)? *\n(?! {8})/m,
      `an option of ${name} has no description`,
    )
    for (const [, line] of examples.matchAll(/notioncode ([^\n|<>)#'"]*)$/gm)) {
      // The parser refuses a wrong word before it gets to --help.
      await output(place, [...line.trim().split(/ +/), "--help"])
    }
    for (const script of scripts) assert.ok(script.includes(words.at(-1) ?? ""), name)
    const { code, stdout, stderr } = await place.run([...words, "--no-such-option"])
    assert.deepEqual([code, stdout, stderr.includes("Usage:")], [2, "", true], name)
  }

  const complete = `${scripts[0]}\nCOMP_WORDS=(notioncode connect cl); COMP_CWORD=2; _notioncode notioncode cl connect; echo $COMPREPLY`
  assert.equal(await output(place, [], { program: "bash", input: complete }), "claude\n")
})

test("a failure exits 1, and says why on stderr alone", async (t) => {
  const place = new Place(t)
  for (const args of [
    ["status"],
    ["serve", "missing"],
    ["approve", "x"],
    ["undo"],
    ["oauth", "revoke", "x"],
  ]) {
    const { code, stdout, stderr } = await place.run(args)
    assert.deepEqual([code, stdout], [1, ""], args[0])
    assert.match(stderr, /^notioncode: /)
  }
  assert.equal((await place.run([])).code, 2)
})

test("colour appears only on a terminal, and not with NO_COLOR", async (t) => {
  const place = new Place(t)
  await output(place, ["oauth", "register", "Mine"])
  for (const args of [["--help"], ["doctor"], ["oauth", "list"]]) {
    assert.ok((await onTerminal(place, args).ended).stdout.includes(COLOUR), args[0])
    assert.ok(
      !(await onTerminal(place, args, { NO_COLOR: "1" }).ended).stdout.includes(COLOUR),
      args[0],
    )
    assert.ok(!(await output(place, args, { env: { TERM: "xterm" } })).includes(COLOUR), args[0])
  }
})
