// The emulated machine that scripts/test-machine has prepared. Only the product runs in it: the
// tests and their MCP client stay outside, where they are quick.
import assert from "node:assert/strict"
import { spawn } from "node:child_process"
import fs from "node:fs"
import net from "node:net"
import path from "node:path"
import { text } from "node:stream/consumers"
import { Client } from "@modelcontextprotocol/sdk/client/index.js"
import { StdioServerTransport } from "@modelcontextprotocol/sdk/server/stdio.js"
import { freePort } from "../clients/support.js"
import { eventually, repository } from "../support/place.js"
import { Caller } from "../support/servers.js"

const MACHINES = {
  amd64: { processor: "x86_64", board: "q35", cpu: "Nehalem", console: "ttyS0" },
  arm64: { processor: "aarch64", board: "virt", cpu: "cortex-a72", console: "ttyAMA0" },
}
/** An emulator does not speculate, and the mitigations would slow every system call. */
const KERNEL_OPTIONS = "root=/dev/nvme0n1 rw rootwait quiet panic=-1 mitigations=off"
const PATIENCE_SECONDS = 600

function startQemu(architecture, port) {
  const { processor, board, cpu, console } = MACHINES[architecture]
  const folder = path.join(repository, `target/machine-${architecture}`)
  const boot = path.join(folder, "guest/boot")
  const kernel = fs.readdirSync(boot).find((name) => name.startsWith("vmlinuz"))
  const unpacked = (name) => path.join(folder, "qemu", name)
  const libraries = fs.globSync([unpacked("lib/*-gnu"), unpacked("usr/lib/*-gnu")])
  const options = [
    ["-machine", board, "-cpu", cpu, "-accel", "tcg", "-smp", "1", "-m", "3072"],
    // The guest's clock counts its instructions, so a busy host makes it miss no deadline.
    ["-icount", "shift=0"],
    ["-nodefaults", "-display", "none", "-serial", "stdio", "-no-reboot"],
    ["-L", unpacked("usr/share/qemu"), "-L", unpacked("usr/share/seabios")],
    ["-kernel", path.join(boot, kernel)],
    ["-append", `console=${console} ${KERNEL_OPTIONS}`],
    ["-drive", `file=${folder}/disk,format=raw,if=none,id=disk,cache=unsafe`],
    ["-device", "nvme,drive=disk,serial=disk"],
    // With `restrict`, the guest can reach nothing.
    ["-netdev", `user,id=net,restrict=on,hostfwd=tcp:127.0.0.1:${port}-:2323`],
    ["-device", "virtio-net-pci,netdev=net,romfile="],
  ]
  const env = {
    PATH: `${process.env.PATH}:${unpacked("usr/bin")}`,
    LD_LIBRARY_PATH: libraries.join(":"),
    QEMU_MODULE_DIR: libraries.map((library) => `${library}/qemu`).find(fs.existsSync),
  }
  const line = ["--pdeathsig", "KILL", `qemu-system-${processor}`, ...options.flat()]
  return spawn("setpriv", line, { env })
}

/** Waits for each job to end or to ask, since an emulated one can outlast a call. */
class PatientCaller extends Caller {
  async call(name, input) {
    const options = { timeout: PATIENCE_SECONDS * 1000 }
    let job = await super.call(name, input, options)
    while (job.status === "running") {
      const wait = { job_id: job.job_id, wait_seconds: 5 }
      job = await super.call("opencode_job_result", wait, options)
    }
    return job
  }
}

export class Guest {
  #port

  static async boot(test, architecture) {
    assert.ok(architecture in MACHINES, "run this through scripts/test-machine")
    const guest = new Guest()
    guest.processor = MACHINES[architecture].processor
    guest.#port = await freePort()
    const qemu = startQemu(architecture, guest.#port)
    test.after(() => qemu.kill())
    let printed = ""
    for (const stream of [qemu.stdout, qemu.stderr]) {
      stream.on("data", (chunk) => {
        printed += chunk
      })
    }
    const isReady = () => {
      assert.equal(qemu.exitCode, null, printed)
      return printed.includes("The guest is ready.")
    }
    await eventually("the guest to boot", isReady, PATIENCE_SECONDS)
    return guest
  }

  /** A socket that is the script's standard input and output. */
  start(script) {
    const socket = net.connect(this.#port, "127.0.0.1")
    socket.write(`eval "$(base64 -d <<<${Buffer.from(script).toString("base64")})"\n`)
    return socket
  }

  /** All that a script printed. It runs outside any sandbox, and must succeed. */
  async sh(script) {
    const printed = await text(this.start(`(set -e\n${script}\n) </dev/null 2>&1; echo " $?"`))
    assert.ok(printed.endsWith(" 0\n"), `${script}\n${printed}`)
    return printed.slice(0, -" 0\n".length)
  }

  /** A `Caller` of the server that `script` starts on its standard streams. */
  async serve(test, script) {
    const socket = this.start(`exec 2>>/tmp/servers.log\n${script}`)
    const closed = new Promise((resolve) => socket.on("close", resolve))
    test.after(() => socket.end() && closed)
    const client = new Client({ name: "notioncode-tests", version: "0" })
    // This transport only frames messages on two streams, so it serves a client too.
    const connected = client.connect(new StdioServerTransport(socket, socket), {
      timeout: PATIENCE_SECONDS * 1000,
    })
    closed.then(() => client.close())
    await connected.catch(async () => assert.fail(await this.sh("cat /tmp/servers.log")))
    return new PatientCaller(client)
  }
}
