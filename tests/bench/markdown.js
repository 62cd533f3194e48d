// Prints the report.
export function number(value) {
  return value.toLocaleString(
    "en-US",
    value >= 100 ? { maximumFractionDigits: 0 } : { maximumSignificantDigits: 3 },
  )
}

export const times = (ratio) => `${number(ratio)}x`

/** "p50 / p99" */
export function spread(samples, measure, subject) {
  if (!samples.has(measure, subject)) return "no tool"
  return `${number(samples.p50(measure, subject))} / ${number(samples.p99(measure, subject))}`
}

export function heading(title) {
  console.log(`## ${title}\n`)
}

export function paragraph(...sentences) {
  console.log(`${sentences.join("\n")}\n`)
}

export function table(header, rows) {
  const cell = (value) =>
    typeof value === "number" ? number(value) : value.replaceAll("|", "\\|").replace(/\s+/g, " ")
  const line = (cells) => `| ${cells.map(cell).join(" | ")} |`
  paragraph(line(header), `|${"---|".repeat(header.length)}`, ...rows.map(line))
}
