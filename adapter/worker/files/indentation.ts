/**
 * Where a model has misquoted a file's indentation, and used the same in its new lines, gives those
 * the file's.
 */
import { learn, only, type Quote } from "./spelling.ts"

/** The widths of one level that can be told from a single step. */
const USUAL_LEVELS = [2, 4]
/** How many of a file's lines show how it is indented. */
const SAMPLE_LINES = 2000

/** One indentation, as the model has it and as the file has it. */
interface Level {
  given: string
  real: string
}

/** What a hunk shows of the model's indentation. Blank lines are left out. */
export interface Evidence {
  kept: Quote[]
  removed: Quote[]
  added: string[]
}

export function indentOf(line: string): string {
  return line.slice(0, line.search(/[^ \t]|$/))
}

/** Turns the indentation of a new line into the file's. `level` is one level of the file's. */
export function reindenter(evidence: Evidence, level: () => string): (given: string) => string {
  const kept = evidence.kept.map(levelOf)
  const removed = evidence.removed.map(levelOf)
  const added = evidence.added.map(indentOf)
  if (isAsInFile(kept, removed, added)) return (given) => given

  const meanings = new Map<string, Set<string>>()
  for (const { given, real } of [...kept, ...removed]) learn(meanings, given, real)
  const levels = [...meanings].flatMap(([given, reals]) =>
    [...reals].map((real) => ({ given, real })),
  )
  const step = smallestStep([...meanings.keys(), ...added])
  const usesTabs = (side: keyof Level) => levels.some((one) => one[side].includes("\t"))
  return (given) => {
    if (given.includes("\t") && usesTabs("real") && !usesTabs("given")) return given
    const known = meanings.get(given)
    const real = known ? only(known) : extrapolated(given, levels, step, level())
    if (real !== undefined) return real
    throw new Error(
      "The quoted lines are indented differently in the file, so the indentation of the " +
        "new lines is ambiguous. Read the file again and quote it exactly.",
    )
  }
}

/** A tab, or the spaces by which lines most often go deeper. Empty if none does. */
export function levelIn(lines: string[]): string {
  const counts = new Map<string, number>()
  let before = ""
  for (const line of lines.slice(0, SAMPLE_LINES).filter((line) => line.trim())) {
    const indent = indentOf(line)
    const deeper = indent.startsWith(before) ? indent.slice(before.length) : ""
    const level = deeper.startsWith("\t") ? "\t" : deeper
    if (level && level !== " ") counts.set(level, (counts.get(level) ?? 0) + 1)
    before = indent
  }
  return [...counts].sort((one, other) => other[1] - one[1])[0]?.[0] ?? ""
}

function levelOf({ quoted, present }: Quote): Level {
  return { given: indentOf(quoted), real: indentOf(present) }
}

/** Whether the new lines already have the file's indentation, whatever the quote has. */
function isAsInFile(kept: Level[], removed: Level[], added: string[]): boolean {
  const isRight = ({ given, real }: Level) => given === real
  if (kept.every(isRight) && removed.every(isRight)) return true
  // A model that quotes the indentation of the lines it removes knows that of the lines it adds.
  if (removed.every(isRight) && removed.some(({ real }) => real)) return true
  const misquoted = new Set(removed.filter((one) => !isRight(one)).map(({ given }) => given))
  return (
    kept.every(isRight) &&
    added[0] === removed[0]?.real &&
    !added.some((given) => misquoted.has(given))
  )
}

/** One space is alignment, as in a block comment, and no level. */
function smallestStep(indents: string[]): number | undefined {
  const widths = [...new Set(indents.map((indent) => indent.length))].sort((a, b) => a - b)
  const least = indents.some((indent) => indent.includes("\t")) ? 1 : 2
  const steps = widths.slice(1).map((width, at) => width - (widths[at] ?? 0))
  return steps.filter((step) => step >= least).sort((a, b) => a - b)[0]
}

/** For an indentation that no quoted line has. */
function extrapolated(
  given: string,
  levels: Level[],
  step: number | undefined,
  fileLevel: string,
): string | undefined {
  const base = levels.reduce((least, one) => (one.given.length < least.given.length ? one : least))
  const realCharacter = levels.find(({ real }) => real)?.real[0] ?? fileLevel[0] ?? given[0] ?? " "
  const givenCharacter = given[0] ?? levels.find((one) => one.given)?.given[0]
  const isSameKind = realCharacter === givenCharacter
  const depth = (one: Level) => one.given.length - base.given.length
  const other = levels.findLast((one) => depth(one) > 1) ?? levels.find(depth)

  // So many of the model's characters stand for so many of the file's.
  let [from, to] = [1, 1]
  if (other) {
    ;[from, to] = [other.given.length - base.given.length, other.real.length - base.real.length]
  } else {
    const width = realCharacter === "\t" ? 1 : fileLevel.length
    const isLevel = step !== undefined && (givenCharacter === "\t" || USUAL_LEVELS.includes(step))
    const isScaled =
      base.given !== "" && base.given.length * width === base.real.length * (step ?? 0)
    if (isLevel && width && (isScaled || !isSameKind)) [from, to] = [step, width]
    else if (!isSameKind) [from, to] = [base.given.length, base.real.length]
  }
  if (from <= 0 || to <= 0) return undefined

  const converted = (indent: string): string | undefined => {
    const distance = indent.length - base.given.length
    const characters = Math.floor((distance * to) / from)
    const left = distance - (characters * from) / to
    const isMixed = indent.includes(" ") && indent.includes("\t")
    if ((left !== 0 && left !== 1) || base.real.length + characters < 0) return undefined
    if (isMixed && !isSameKind) return undefined
    if (characters < 0) return base.real.slice(0, characters) + " ".repeat(left)
    if (from === to && isSameKind) return base.real + indent.slice(base.given.length)
    return base.real + realCharacter.repeat(characters) + " ".repeat(left)
  }
  return levels.every((one) => converted(one.given) === one.real) ? converted(given) : undefined
}
