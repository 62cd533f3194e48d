/**
 * Tells a plain command line from one whose effect its words do not show. Upstream asks only about
 * the simple commands that it finds, so a redirect, an assignment or an expansion that runs code
 * would otherwise pass unjudged.
 */

import { wrapped } from "./wrappers.ts"

const VARIABLE = String.raw`\$(?:[A-Za-z_]\w*(?!\w)|\{[A-Za-z_]\w*\}|\?)`
const BARE = String.raw`[^\s'"\\$\x60;&|<>(){}#!]`
const WORD = String.raw`(?:${BARE}|'[^']*'|"(?:[^"\\$\x60]|\\[^\n]|${VARIABLE})*"|\\[^\n]|${VARIABLE})+`
/** Redirects that touch no file. */
const HARMLESS = String.raw`(?:[12]?>&[12]|(?:[12&]?>|<)[ \t]*/dev/null)(?![^\s;&|])`
const TOKEN = new RegExp(String.raw`[ \t]*(?:(${HARMLESS})|(&&|\|\||[;|&\n])|(${WORD})|$)`, "y")

/** A program's name, spelled out: no assignment, quoting or expansion. */
const PROGRAM = /^[\w./+@:-]+$/

/** Words that are syntax, set variables, or evaluate their arguments. */
const NOT_PLAIN = new Set(
  `if then else elif fi for while until do done case esac select function time coproc export declare typeset local
   readonly unset let eval alias trap`.split(/\s+/),
)
/** With `-v`, these evaluate an array subscript, or assign. */
const EVALUATING = new Set(["printf", "test"])

/** Around one command. Each costs a pass over its words. */
const MAX_WRAPPERS = 8

/** The simple commands of a plain line, or nothing if the line is not plain. */
function simpleCommands(line: string): string[] | undefined {
  const commands: string[] = []
  let start = 0
  let program: string | undefined
  TOKEN.lastIndex = 0
  for (;;) {
    const at = TOKEN.lastIndex
    const token = TOKEN.exec(line)
    if (!token) return undefined
    const [, harmless, operator, word] = token
    if (word !== undefined) {
      if (program === undefined && (!PROGRAM.test(word) || NOT_PLAIN.has(word))) return undefined
      program ??= word
      if (EVALUATING.has(program) && mayBeOptionV(word)) return undefined
    } else if (harmless === undefined) {
      const command = line.slice(start, at).trim()
      if (command) commands.push(command)
      if (operator === undefined) return commands
      start = TOKEN.lastIndex
      program = undefined
    }
  }
}

/** Spelled out, or made by a variable or a glob. */
function mayBeOptionV(word: string): boolean {
  return (
    word.replace(/['"\\]/g, "").startsWith("-v") || /[$*?[]/.test(word.replace(/^'[^']*'$/, ""))
  )
}

/** What the rules are matched against. */
export interface Judgement {
  patterns: string[]
  /**
   * Text whose effect no wildcard can vouch for: only a rule for everything, or for exactly that
   * text, allows it.
   */
  opaque?: string
  /** Other spellings of the commands, which only a rule that names them can restrict. */
  spellings?: string[]
  /** The commands that upstream found, by which OpenCode itself would judge the line. */
  found?: string[]
  /** Set for a file that a tool quotes in passing. OpenCode's `ask` for every read spares it. */
  isIncidental?: boolean
}

/** `found` holds the commands that upstream found in the line. */
export function judgement(line: string, found: string[]): Judgement {
  const commands = simpleCommands(line)
  const spellings = [...new Set([...found, ...(commands ?? [])])].flatMap((one) => spellingsOf(one))
  if (!commands) return { patterns: [...new Set([...found, line])], opaque: line, spellings }
  // As upstream has it, changing folder needs no rule of its own, unless it is all that the line
  // does.
  const acting = commands.filter((command) => !/^cd(\s|$)/.test(command))
  return { patterns: [...new Set([...(acting.length ? acting : [line]), ...found])], spellings }
}

/** Its usual spelling, and that of each command that it wraps. */
function spellingsOf(command: string, depth = 0): string[] {
  const usual = usualSpelling(command)
  const inner = depth < MAX_WRAPPERS ? wrapped(usual.split(" ")) : []
  return [usual, ...inner.flatMap((one) => spellingsOf(one, depth + 1))]
}

/** With single spaces, and without quotes, leading assignments or the program's folder. */
function usualSpelling(command: string): string {
  const words = command.replace(/\\\n|['"\\]/g, "").split(/\s+/)
  const [program = "", ...rest] = words.slice(
    Math.max(
      words.findIndex((word) => !/^\w+=/.test(word)),
      0,
    ),
  )
  return [program.slice(program.lastIndexOf("/") + 1), ...rest].join(" ")
}

/** The most words that any one line of it has outside quotes. */
export function longestCommand(line: string): number {
  const commands = line.replace(/'[^']*'|"[^"]*"|\\\n/g, "").split(/[\n;&|]/)
  return commands.reduce((most, command) => Math.max(most, command.split(/\s+/).length), 0)
}
