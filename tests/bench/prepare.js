// Checks the command line, and fetches what the chosen sections need. This runs with the network.
import { execFileSync } from "node:child_process"
import fs from "node:fs"
import path from "node:path"
import { needsPeers, sections } from "./options.js"
import {
  crateFolder,
  NPM_PACKAGES,
  PROJECTS,
  PYTHON_PACKAGES,
  peerFolder,
  projectFolder,
  venvProgram,
  WORKLOADS,
  workloadFolder,
} from "./pins.js"

const PIP_INSTALL = ["install", "--quiet", "--only-binary=:all:"]
// Desktop Commander reports its installation from a script.
const NPM_INSTALL = ["install", "--ignore-scripts", "--no-audit", "--no-fund"]

const run = (program, ...args) => execFileSync(program, args, { stdio: "inherit" })

/** Fills `folder` anew, unless it was last filled in this place and for these pins. */
function provide(folder, pins, fill) {
  const stamp = path.join(folder, "installed")
  const wanted = JSON.stringify([folder, pins])
  if (fs.existsSync(stamp) && fs.readFileSync(stamp, "utf8") === wanted) return
  fs.rmSync(folder, { recursive: true, force: true })
  fill()
  fs.writeFileSync(stamp, wanted)
}

function installPeers() {
  run("python3", "-m", "venv", path.join(peerFolder, "venv"))
  run(venvProgram("pip"), ...PIP_INSTALL, ...PYTHON_PACKAGES)
  run("npm", ...NPM_INSTALL, "--prefix", peerFolder, ...NPM_PACKAGES)
}

/** Leaves the projects `npm`, `cargo` and `python`, and `npm-cache`. None needs the network. */
function fetchWorkloads() {
  const at = (name) => path.join(workloadFolder, name)
  function write(name, text) {
    fs.mkdirSync(path.dirname(at(name)), { recursive: true })
    fs.writeFileSync(at(name), text)
  }

  write("npm/package.json", JSON.stringify({ dependencies: WORKLOADS.npm }))
  // With each tarball's address in the lock, `npm ci` asks for no package's metadata.
  const withAddresses = "--omit-lockfile-registry-resolved=false"
  run("npm", ...NPM_INSTALL, withAddresses, "--prefix", at("npm"), "--cache", at("npm-cache"))
  fs.rmSync(at("npm/node_modules"), { recursive: true })

  const crates = Object.entries(WORKLOADS.crates).map(([name, pin]) => `${name} = "${pin}"\n`)
  const header = '[workspace]\n[package]\nname = "workload"\nedition = "2021"\n[dependencies]\n'
  write("cargo/Cargo.toml", header + crates.join(""))
  write("cargo/src/main.rs", 'fn main() { println!("{}", semver::Version::new(1, 2, 3)); }\n')
  const vendor = ["vendor", "--respect-source-config"]
  const settings = execFileSync("cargo", vendor, { cwd: at("cargo") })
  write("cargo/.cargo/config.toml", settings)

  const target = ["--no-compile", "--target", at("python")]
  run("python3", "-m", "pip", ...PIP_INSTALL, ...target, ...WORKLOADS.python)
}

function fetchPythonProject(folder, name, { version, tools }) {
  const pip = ["-m", "pip", ...PIP_INSTALL, "--no-compile", "--target"]
  run("python3", ...pip, folder, `${name}==${version}`)
  run("python3", ...pip, path.join(folder, ".packages"), ...tools)
}

function fetchNpmProject(folder, name, { version, tools, test, files = {} }) {
  fs.mkdirSync(folder, { recursive: true })
  const pack = ["pack", "--silent", `${name}@${version}`]
  const packed = execFileSync("npm", pack, { cwd: folder, encoding: "utf8" })
  const tarball = path.join(folder, packed.trim())
  run("tar", "-xzf", tarball, "-C", folder, "--strip-components=1", "--exclude=package/dist")
  fs.rmSync(tarball)
  for (const [file, text] of Object.entries(files)) fs.writeFileSync(path.join(folder, file), text)
  const manifest = path.join(folder, "package.json")
  const fields = {
    ...JSON.parse(fs.readFileSync(manifest)),
    scripts: { test },
    devDependencies: {},
  }
  fs.writeFileSync(manifest, JSON.stringify(fields, null, 2))
  run("npm", ...NPM_INSTALL, "--no-package-lock", "--save-dev", "--prefix", folder, ...tools)
}

function fetchCrates() {
  run("cargo", "vendor", "--quiet", "--locked", "--respect-source-config", crateFolder)
}

function fetchProjects() {
  for (const [name, project] of Object.entries(PROJECTS)) {
    const fetch = project.isPython ? fetchPythonProject : fetchNpmProject
    fetch(path.join(projectFolder, name), name, project)
  }
}

if (sections.includes("tasks")) provide(projectFolder, PROJECTS, fetchProjects)
if (sections.includes("search"))
  provide(crateFolder, fs.readFileSync("Cargo.lock", "utf8"), fetchCrates)
if (needsPeers) provide(peerFolder, [PYTHON_PACKAGES, NPM_PACKAGES], installPeers)
if (sections.includes("gate")) provide(workloadFolder, WORKLOADS, fetchWorkloads)
