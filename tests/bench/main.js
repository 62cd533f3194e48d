// Runs the sections that `scripts/bench` was given. Exits 1 if one breaks; a missed target is only
// reported.
import os from "node:os"
import { load, printMachine } from "./machine.js"
import { number, paragraph } from "./markdown.js"
import { sections } from "./options.js"
import { closeAll, within } from "./scope.js"
import { printTargets } from "./targets.js"

if (Object.keys(os.networkInterfaces()).join() !== "lo") {
  console.error(
    "The peers must reach nothing but loopback. Run scripts/bench, which makes a network namespace.",
  )
  process.exit(2)
}
for (const signal of ["SIGINT", "SIGTERM"])
  process.once(signal, () => closeAll().finally(() => process.exit(130)))

await within(printMachine)
for (const name of sections) {
  console.error(`Measuring ${name}...`)
  const began = performance.now()
  try {
    await within((await import(`./sections/${name}.js`)).run)
    paragraph(
      `This took ${number((performance.now() - began) / 1000)} s, and ended at a load of ${load()}.`,
    )
  } catch (error) {
    console.error(error)
    paragraph(`**The section \`${name}\` failed:** ${error.message.split("\n")[0]}`)
    process.exitCode = 1
  }
}
printTargets()
