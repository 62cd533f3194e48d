/** What two sequences have in common: lines, words or characters. */

/** Sequences that differ in more items count as having nothing in common but their ends. */
const MAX_DIFFERENCES = 1000
/** This much of a wanted string is left to `indexOf`, which is quick but may be quadratic. */
const PROBE_LENGTH = 32

/** Long strings are compared this much at a time, which the engine does natively. */
const BLOCK_LENGTH = 4096

type Sequence = string | string[]

/** An index in the old sequence and one in the new. */
export type Pair = [number, number]

/** Every index, from `start` on, at which `wanted` stands. Linear, by Knuth, Morris and Pratt. */
export function* occurrences(items: Sequence, wanted: Sequence, start = 0): Generator<number> {
  const borders = [0]
  const advance = (matched: number, item: string | undefined): number => {
    let length = matched
    while (length > 0 && wanted[length] !== item) length = borders[length - 1] ?? 0
    return wanted[length] === item ? length + 1 : 0
  }
  for (let at = 1; at < wanted.length; at++) borders.push(advance(borders[at - 1] ?? 0, wanted[at]))
  const probe = typeof wanted === "string" ? wanted.slice(0, PROBE_LENGTH) : (wanted[0] ?? "")
  let matched = 0
  for (let at = start; at < items.length; at++) {
    if (matched === 0) at = items.indexOf(probe, at)
    if (at < 0) return
    matched = advance(matched, items[at])
    if (matched === wanted.length) yield at + 1 - matched
  }
}

/** How many items both start with, and how many of the others both end with. */
export function commonEnds(one: Sequence, other: Sequence): [head: number, tail: number] {
  const most = Math.min(one.length, other.length)
  const sharesBlock = (start: number, end?: number) =>
    typeof one === "string" && one.slice(start, end) === other.slice(start, end)
  let head = 0
  while (head + BLOCK_LENGTH <= most && sharesBlock(head, head + BLOCK_LENGTH)) head += BLOCK_LENGTH
  while (head < most && one[head] === other[head]) head++
  let tail = 0
  while (
    head + tail + BLOCK_LENGTH <= most &&
    sharesBlock(-tail - BLOCK_LENGTH, -tail || undefined)
  )
    tail += BLOCK_LENGTH
  while (head + tail < most && one[one.length - 1 - tail] === other[other.length - 1 - tail]) tail++
  return [head, tail]
}

/** The items that stay when `old` becomes `next`, in order. */
export function commonItems(old: string[], next: string[]): Pair[] {
  const [head, tail] = commonEnds(old, next)
  const oldEnd = old.length - tail
  const nextEnd = next.length - tail
  const middle = shortestEdit(old.slice(head, oldEnd), next.slice(head, nextEnd))
  return [
    ...Array.from({ length: head }, (_, at): Pair => [at, at]),
    ...middle.map(([from, to]): Pair => [head + from, head + to]),
    ...Array.from({ length: tail }, (_, at): Pair => [oldEnd + at, nextEnd + at]),
  ]
}

/** Myers' search. Each round holds how far into `old` each diagonal reaches. */
function shortestEdit(old: string[], next: string[]): Pair[] {
  if (!old.length || !next.length) return []
  const rounds: number[][] = []
  for (let differences = 0; differences <= MAX_DIFFERENCES; differences++) {
    const round: number[] = []
    for (let index = 0; index <= differences; index++) {
      const diagonal = 2 * index - differences
      let reach = entry(rounds.at(-1), index).start
      while (reach < old.length && old[reach] === next[reach - diagonal]) reach++
      round.push(reach)
      if (reach >= old.length && reach - diagonal >= next.length)
        return retrace([...rounds, round], index)
    }
    rounds.push(round)
  }
  return []
}

/** Where a path enters a diagonal, and its index in the round before. */
function entry(before: number[] | undefined, index: number): { start: number; from: number } {
  if (!before) return { start: 0, from: 0 }
  const byRemoval = (before[index - 1] ?? -2) + 1
  const byAddition = before[index] ?? -1
  return byAddition >= byRemoval
    ? { start: byAddition, from: index }
    : { start: byRemoval, from: index - 1 }
}

function retrace(rounds: number[][], last: number): Pair[] {
  const pairs: Pair[] = []
  let index = last
  for (let differences = rounds.length - 1; differences >= 0; differences--) {
    const diagonal = 2 * index - differences
    const { start, from } = entry(rounds[differences - 1], index)
    const reach = rounds[differences]?.[index] ?? 0
    for (let at = reach - 1; at >= start; at--) pairs.push([at, at - diagonal])
    index = from
  }
  return pairs.reverse()
}
