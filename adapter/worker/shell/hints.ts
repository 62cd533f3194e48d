/** One line on what to do about a command that the sandbox may have stopped. */
import { existsSync } from "node:fs"
import { dirname } from "node:path"

const DENIED =
  /Permission denied|Read-only file system|Operation not permitted|\b(EACCES|EROFS|EPERM)\b/
/**
 * Where the command as a whole succeeded, only a program's own complaint counts, not text that it
 * printed.
 */
const COMPLAINT = /^[\w./-]+: .*: (Permission denied|Read-only file system)$/m
const OFFLINE = /connect|resolve|network|socket|ENOTFOUND|EAI_AGAIN/i
const UNIX_SOCKET =
  /listen EACCES.* \/|AF_UNIX|multiprocessing\/connection\.py|[Uu]nix.?(domain )?socket|\.sock\b/
const NEEDS_CREDENTIAL = new RegExp(
  [
    /Permission denied \((publickey|password|keyboard)|Host key verification failed/,
    /could not read (Username|Password) for|Authentication failed for|terminal prompts disabled/,
    /Could not read from remote repository|(failed|unable) to sign the (data|tag)/,
    /gpg: .*No secret key|Couldn't load public key|either user\.signingkey/,
    /connection to your authentication agent|gh auth login|\bENEEDAUTH\b/,
    /connect to the [Dd]ocker (daemon|API)|docker\.sock|Unable to locate credentials/,
  ]
    .map(({ source }) => source)
    .join("|"),
)
const NAME = "[\"'`$]?\\b([A-Z][A-Z0-9]*_[A-Z0-9_]+)\\b[\"'`]?"
const ABSENT = "(?:not (?:set|defined|found|present)|missing|required|unset|undefined|must be set)"
const MISSING_VARIABLE = [
  `${NAME}: (?:unbound variable|parameter (?:null or )?not set)`,
  `(?:KeyError: |key not found: |[Vv]ariables?(?: not found| not set)?:? |[Mm]issing:? )${NAME}`,
  `${NAME}:? (?:(?:env|environment|var|variable|is|was) )*${ABSENT}`,
].map((source) => new RegExp(source))
const DENIED_PATH = /(?:^|[\s'"‘`])(\/[^\s'"’`:,]+)/
const WRITING = /Read-only|EROFS|creat|mkdir|touch|writ|remov|unlink|renam/i

export function sandboxHint(
  output: string,
  succeeded: boolean,
  network: boolean,
): string | undefined {
  if (!succeeded && NEEDS_CREDENTIAL.test(output)) {
    return (
      "The sandbox has none of the user's keys, logins or Docker. Run this one command with " +
      "opencode_unsandboxed, which asks the user."
    )
  }
  const variable = succeeded ? undefined : missingVariable(output)
  if (variable) {
    return (
      `Commands get few of the user's variables. If their shell has ${variable}, ask them to ` +
      `run \`notioncode allow env ${variable}\`.`
    )
  }
  if (!network && !succeeded && OFFLINE.test(output)) {
    return "The network is off. The operator can turn it on with OPENCODE_MCP_NETWORK."
  }
  if (!(succeeded ? COMPLAINT : DENIED).test(output)) return undefined
  if (UNIX_SOCKET.test(output))
    return "The sandbox refuses Unix sockets (see OPENCODE_MCP_SANDBOX). Use TCP on loopback."
  return folderHint(output.split("\n").find((line) => DENIED.test(line)) ?? "")
}

function missingVariable(output: string): string | undefined {
  const names = MISSING_VARIABLE.map((pattern) => pattern.exec(output)?.[1])
  return names.find((name) => name !== undefined && process.env[name] === undefined)
}

function folderHint(complaint: string): string {
  const path = DENIED_PATH.exec(complaint.replace(/^\S+: /, ""))?.[1]
  const grant = `notioncode allow ${WRITING.test(complaint) ? "write" : "read"}`
  const folder = path === undefined ? "FOLDER" : folderOf(path)
  return `If the sandbox denied this, ask the user to run \`${grant} ${folder}\`.`
}

function folderOf(path: string): string {
  const folder = existsSync(`${path}/.`) ? path : dirname(path)
  // The user will paste it into a shell.
  return /^\/[\w./@+-]+$/.test(folder) ? folder : "FOLDER"
}
