#!/usr/bin/env node
// The command of the npm package. It replaces itself with the binary, which so gets this process's
// id, signals and standard streams, and gives the exit status.
import { createRequire } from "node:module"

function refuse(message) {
  console.error(`notioncode: ${message}`)
  process.exit(1)
}

function findBinary() {
  const name = `notioncode-linux-${process.arch}`
  try {
    return createRequire(import.meta.url).resolve(`${name}/notioncode`)
  } catch {
    refuse(`the package ${name} is missing; install it too, on a system with glibc`)
  }
}

if (process.platform !== "linux" || !["x64", "arm64"].includes(process.arch)) {
  refuse("it needs Linux on x86-64 or arm64; use WSL2 on Windows, or a virtual machine on a Mac")
}
if (!process.execve) refuse(`it needs Node.js 26, not ${process.version}; upgrade Node.js`)
const binary = findBinary()
process.execve(binary, [binary, ...process.argv.slice(2)], process.env)
