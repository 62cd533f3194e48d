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
const DENIED_PATH = /(?:^|[\s'"‘`])(\/[^\s'"’`:,]+)/
const WRITING = /Read-only|EROFS|creat|mkdir|touch|writ|remov|unlink|renam/i

export function sandboxHint(
  output: string,
  succeeded: boolean,
  network: boolean,
): string | undefined {
  if (!network && !succeeded && OFFLINE.test(output)) {
    return "The network is off. The operator can turn it on with OPENCODE_MCP_NETWORK."
  }
  if (!(succeeded ? COMPLAINT : DENIED).test(output)) return undefined
  if (UNIX_SOCKET.test(output))
    return "The sandbox refuses Unix sockets (see OPENCODE_MCP_SANDBOX). Use TCP on loopback."
  return folderHint(output.split("\n").find((line) => DENIED.test(line)) ?? "")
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
