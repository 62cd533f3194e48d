// Checks the command line, and installs the pinned peers if a section needs them. This runs with the network.
import { execFileSync } from "node:child_process"
import fs from "node:fs"
import path from "node:path"
import { needsPeers } from "./options.js"
import { NPM_PACKAGES, PYTHON_PACKAGES, peerFolder, venvProgram } from "./pins.js"

const stamp = path.join(peerFolder, "installed")
// A venv holds its own path, so a moved one is made again.
const wanted = [peerFolder, ...PYTHON_PACKAGES, ...NPM_PACKAGES].join("\n")
const run = (program, ...args) => execFileSync(program, args, { stdio: "inherit" })

if (needsPeers && !(fs.existsSync(stamp) && fs.readFileSync(stamp, "utf8") === wanted)) {
  fs.rmSync(peerFolder, { recursive: true, force: true })
  run("python3", "-m", "venv", path.join(peerFolder, "venv"))
  run(venvProgram("pip"), "install", "--quiet", "--only-binary=:all:", ...PYTHON_PACKAGES)
  // Desktop Commander reports its installation from a script.
  run(
    "npm",
    "install",
    "--prefix",
    peerFolder,
    "--ignore-scripts",
    "--no-audit",
    "--no-fund",
    ...NPM_PACKAGES,
  )
  fs.writeFileSync(stamp, wanted)
}
