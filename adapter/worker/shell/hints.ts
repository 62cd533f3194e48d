/** One line on what to do about a command that the sandbox may have stopped. */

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
  return (
    "If the sandbox denied this, the operator can grant a folder with " +
    "OPENCODE_MCP_ALLOW_READ or _WRITE."
  )
}
