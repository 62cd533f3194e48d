/**
 * Where a model has misquoted a file's indentation, and used the same in its new lines, gives those
 * the file's.
 */

export function indentOf(line: string): string {
  return line.slice(0, line.search(/[^ \t]|$/))
}

/** `quoted` and `present` are the same lines, as the model and the file have them. */
export function reindenter(
  quoted: string[],
  present: string[],
  added: string[],
): (line: string) => string {
  const pairs = quoted.flatMap((line, index) =>
    line.trim() ? [[indentOf(line), indentOf(present[index] ?? line)] as const] : [],
  )
  const known = new Map(pairs)
  const firstAdded = added.find((line) => line.trim())
  // New lines that start at an indentation which the quote does not have are taken as they are.
  if (pairs.every(([given, real]) => given === real) || !known.has(indentOf(firstAdded ?? "")))
    return (line) => line

  const [base, realBase] = pairs.reduce((least, pair) =>
    pair[0].length < least[0].length ? pair : least,
  )
  const shifted = (indent: string) =>
    indent.startsWith(base) ? realBase + indent.slice(base.length) : undefined
  const isShift = pairs.every(([given, real]) => shifted(given) === real)
  const isConsistent = pairs.every(([given, real]) => known.get(given) === real)
  return (line) => {
    if (!line.trim()) return line
    const given = indentOf(line)
    const real = isShift ? shifted(given) : isConsistent ? known.get(given) : undefined
    if (real !== undefined) return real + line.slice(given.length)
    throw new Error(
      "The quoted lines are indented differently in the file, so the indentation of the " +
        "new lines is ambiguous. " +
        "Read the file again and quote it exactly.",
    )
  }
}
