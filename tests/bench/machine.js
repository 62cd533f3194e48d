// What the figures were measured on.
import { execFileSync } from "node:child_process"
import os from "node:os"
import { binary, Place, repository } from "../support/place.js"
import { heading, number, table } from "./markdown.js"
import { needsPeers, quick } from "./options.js"
import { Daemon } from "./ours.js"
import { NPM_PACKAGES, PYTHON_PACKAGES, venvProgram } from "./pins.js"

const firstLine = (program, ...args) =>
  execFileSync(program, args, { encoding: "utf8" }).split("\n")[0]

export const load = () => os.loadavg()[0].toFixed(2)

export async function printMachine(scope) {
  const place = new Place(scope)
  const daemon = await Daemon.start(scope, place)
  const { sandbox } = await daemon.control("status")
  const turn = await (await daemon.claim(place.root)).begin()
  const { upstream } = await turn.call("opencode_native_info", {})
  const checkout = firstLine("git", "-C", repository, "describe", "--always", "--dirty")
  const build = binary.endsWith("/release/notioncode")
    ? "release build"
    : "**not the release build**"
  const disk = firstLine("findmnt", "--noheadings", "--output=FSTYPE", "--target", place.root)
  const rows = [
    [
      "Machine",
      `${os.availableParallelism()} cores of ${os.cpus()[0].model}, ${number(os.totalmem() / 2 ** 30)} GiB`,
    ],
    ["System", `Linux ${os.release()}, ${disk}, a network namespace with only loopback`],
    ["Ours", `${firstLine(binary, "--version")} (${build}, checkout ${checkout})`],
    ["Runtime", `OpenCode ${upstream.version}, Bun ${upstream.bun}`],
    [
      "Sandbox",
      `Landlock ABI ${sandbox.abi}, ${sandbox.namespaces ? "private mounts" : "**no namespaces**"}`,
    ],
    [
      "Tools",
      `Node ${process.version}, ${firstLine("rg", "--version")}, ${firstLine("git", "--version")}`,
    ],
  ]
  if (needsPeers) {
    rows.push([
      "Peers",
      [...PYTHON_PACKAGES, ...NPM_PACKAGES].map((pin) => `\`${pin}\``).join(", "),
    ])
    rows.push(["Peers' Python", firstLine(venvProgram("python"), "-V")])
  }
  rows.push([
    "Run",
    `${quick ? "**quick: few samples of smaller inputs**" : "full"}, from a load of ${load()}`,
  ])
  heading("Machine")
  table(["Part", "Value"], rows)
}
