/** The addresses that `webfetch` never contacts, whatever the rules allow. */
import { BlockList, isIPv6 } from "node:net"

function list(ranges: [string, number][]): (address: string) => boolean {
  const blocked = new BlockList()
  for (const [network, bits] of ranges) {
    if (isIPv6(network)) {
      blocked.addSubnet(network, bits, "ipv6")
      continue
    }
    blocked.addSubnet(network, bits, "ipv4")
    // The same addresses, mapped into IPv6 or behind NAT64.
    for (const prefix of ["::ffff:", "64:ff9b::"]) blocked.addSubnet(prefix + network, 96 + bits, "ipv6")
  }
  return (address) => blocked.check(address.replace(/%.*/, ""), isIPv6(address) ? "ipv6" : "ipv4")
}

/** Where clouds serve instance credentials. */
const isLinkLocal = list([
  ["169.254.0.0", 16],
  ["100.100.100.200", 32],
  ["fe80::", 10],
  ["fd00:ec2::", 64],
])

const isLoopback = list([
  ["127.0.0.0", 8],
  ["0.0.0.0", 8],
  ["::", 127],
])

/** Why this address may not be fetched, if so. `local` holds this machine's other addresses. */
export function refusal(address: string, port: number, ownPorts: number[], local: () => string[]): string | undefined {
  if (isLinkLocal(address)) return "a link-local or cloud metadata address"
  if (!ownPorts.includes(port)) return undefined
  const isLocal = list(local().map((own) => [own, isIPv6(own) ? 128 : 32]))
  return isLoopback(address) || isLocal(address) ? "a port of notioncode itself" : undefined
}
