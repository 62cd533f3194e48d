/** Decides allow, ask or deny, with upstream's own matching. */
import type { HostPolicy } from "./host-policy.ts"
import type { Action, Rules } from "./protocol.ts"
import { Ruleset } from "./ruleset.ts"
import type { Judgement } from "./shell/syntax.ts"
import { Permission } from "./upstream.js"

const DEFAULTS: Rules = {
  read: "allow",
  glob: "allow",
  grep: "allow",
  todowrite: "allow",
  lsp: "allow",
  edit: "ask",
  bash: "ask",
  webfetch: "ask",
}

/** It lies beneath all rules, so one that asks or denies still does. */
const AUTO: Rules = { ...DEFAULTS, edit: "allow", bash: "allow", webfetch: "allow" }

const PERMANENT: Rules = { external_directory: "deny", task: "deny", question: "deny" }

const REMEDY = "Only the operator can change it, in OPENCODE_MCP_PERMISSIONS."

export class Policy {
  /** With the starter's rules first, and with them last. The stricter verdict holds. */
  private rulesets: Ruleset[]
  /** Set for a chat turn. */
  host?: HostPolicy

  constructor(operators: Rules[], starters: Rules = {}, isAuto = false) {
    // The first layer is the claim's own, which every setting beats.
    const orders = [operators.toSpliced(1, 0, starters)]
    if (Object.keys(starters).length) orders.push([...operators, starters])
    this.rulesets = orders.map((order) => {
      const layers = [isAuto ? AUTO : DEFAULTS, ...order, PERMANENT]
      const rules = Permission.merge(...layers.map((layer) => Permission.fromConfig(layer)))
      return new Ruleset(rules, REMEDY)
    })
  }

  /** This policy, tightened by OpenCode's rules. */
  under(host: HostPolicy): Policy {
    return Object.assign(Object.create(Policy.prototype), { rulesets: this.rulesets, host })
  }

  /** Whether someone must be asked. Throws if any pattern is denied. */
  asks(permission: string, judgement: Judgement): boolean {
    const { host } = this
    const asks = (rules: Ruleset) => rules.asking(permission, judgement).length > 0
    const asking = this.rulesets.filter(asks)
    if (!host) return asking.length > 0
    if (host.asks(permission, judgement)) return true
    if (host.hasApproved(permission, judgement)) return false
    return asking.some((rules) => asks(rules.followedBy(host.approved)))
  }

  /** What the operator's rules say. */
  action(permission: string, pattern: string): Action {
    const actions = this.rulesets.map((rules) => rules.action(permission, pattern))
    return actions.includes("deny") ? "deny" : actions.includes("ask") ? "ask" : "allow"
  }

  /** Whether a rule for `read` allows the file, and by more than wildcards. */
  allowsFileByName(pattern: string): boolean {
    const isOperators = this.rulesets[0]?.allowsByName("read", pattern) ?? false
    return isOperators || (this.host?.allowsFileByName(pattern) ?? false)
  }
}
