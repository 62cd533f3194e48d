/** The addresses that `webfetch` never contacts, whatever the rules allow. */

/** An IPv4 address, mapped into IPv6 or behind NAT64. */
const IPV4_PREFIXES = ["::ffff:", "64:ff9b::"]

/**
 * For the host of a parsed URL, where an address has one spelling. `node:net` takes longer to load
 * than a small page to fetch.
 */
export function isAddress(host: string): boolean {
  return isIPv6(host) || /^(\d+\.){3}\d+$/.test(host)
}

function isIPv6(address: string): boolean {
  return address.includes(":")
}

/** All 128 bits. An IPv4 address counts as its mapped form. */
function bitsOf(address: string): bigint {
  const spelled = isIPv6(address) ? address.replace(/%.*/, "") : `::ffff:${address}`
  const [head = [], tail = []] = new URL(`http://[${spelled}]`).hostname
    .slice(1, -1)
    .split("::")
    .map((half) => half.split(":"))
  const groups = [...head, ...Array<string>(8 - head.length - tail.length).fill(""), ...tail]
  return BigInt(`0x${groups.map((group) => group.padStart(4, "0")).join("")}`)
}

/** Not `BlockList`: in the pinned Bun, a mapped /128 subnet matches every IPv4 address. */
function list(ranges: [string, number][]): (address: string) => boolean {
  const subnets = ranges.flatMap(([network, bits]) =>
    isIPv6(network)
      ? [{ start: bitsOf(network), free: BigInt(128 - bits) }]
      : IPV4_PREFIXES.map((prefix) => ({
          start: bitsOf(prefix + network),
          free: BigInt(32 - bits),
        })),
  )
  return (address) => subnets.some(({ start, free }) => bitsOf(address) >> free === start >> free)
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
export function refusal(
  address: string,
  port: number,
  ownPorts: number[],
  local: () => string[],
): string | undefined {
  if (isLinkLocal(address)) return "a link-local or cloud metadata address"
  if (!ownPorts.includes(port)) return undefined
  const isLocal = list(local().map((own) => [own, isIPv6(own) ? 128 : 32]))
  return isLoopback(address) || isLocal(address) ? "a port of notioncode itself" : undefined
}
