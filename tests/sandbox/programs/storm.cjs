const { spawn } = require("node:child_process")
const fs = require("node:fs")

async function main() {
  let signals = 0
  process.on("SIGUSR2", () => signals++)
  const sender = spawn("sh", ["-c", `while kill -USR2 ${process.pid}; do sleep 0.001; done`])
  while (signals < 100) {
    fs.mkdirSync("node")
    await fs.promises.rmdir("node")
  }
  sender.on("exit", () => console.log("done")).kill()
}

main()
