/** Finds the command in a line such as `env rm a`, so that a rule for `rm` can restrict it. */

/** Programs that run their arguments, each with its short options that take a value. */
const WRAPPERS = new Map(
  Object.entries({
    builtin: "",
    busybox: "",
    command: "",
    env: "uC",
    eval: "",
    exec: "a",
    ionice: "cn",
    nice: "n",
    nohup: "",
    setsid: "",
    stdbuf: "ioe",
    sudo: "ugCD",
    time: "fo",
    timeout: "sk",
    xargs: "adEILnPs",
  }),
)
const SHELL = /^(ba|da|z|k)?sh$/

/** The commands that these words hand to another program to run. */
export function wrapped([program = "", ...rest]: string[]): string[] {
  if (program === "find") return scriptAfter(rest, /^-exec(dir)?$/)
  if (SHELL.test(program)) return scriptAfter(rest, /^-[a-z]*c[a-z]*$/)
  const valued = WRAPPERS.get(program)
  const onlyLooksUp = program === "command" && /^-[vV]$/.test(rest[0] ?? "")
  if (valued === undefined || onlyLooksUp) return []
  const isValue = (index: number) => new RegExp(`^-[${valued}]$`).test(rest[index - 1] ?? "")
  const start = rest.findIndex((word, index) => !/^(-|\d|\w+=)/.test(word) && !isValue(index))
  return start < 0 ? [] : [rest.slice(start).join(" ")]
}

function scriptAfter(words: string[], option: RegExp): string[] {
  const start = words.findIndex((word) => option.test(word))
  if (start < 0) return []
  const script = words.slice(start + 1).join(" ")
  return script.split(/[;&|]/).flatMap((command) => command.trim() || [])
}
