/** Decides allow, ask or deny, with upstream's own matching. */
import type { Action, Rules } from "./protocol.ts"
import type { Judgement } from "./shell/syntax.ts"
import { Permission, type Rule } from "./upstream.js"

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

export class Policy {
  private readonly rules: Rule[]
  private readonly byPermission = new Map<string, Rule[]>()

  /** The same rules with the starter's last. Of the two verdicts, the stricter holds. */
  private readonly rival?: Policy

  constructor(operators: Rules[], starters: Rules = {}, isAuto = false) {
    if (Object.keys(starters).length) this.rival = new Policy([...operators, starters], {}, isAuto)
    // The first layer is the claim's own, which every setting beats.
    const rules = operators.toSpliced(1, 0, starters)
    this.rules = Permission.merge(
      ...[isAuto ? AUTO : DEFAULTS, ...rules, PERMANENT].map((layer) =>
        Permission.fromConfig(layer),
      ),
    )
  }

  /** Whether someone must be asked. Throws if any pattern is denied. */
  asks(permission: string, { patterns, opaque, spellings = [] }: Judgement): boolean {
    const rules = this.concerning(permission)
    const verdicts = patterns.map((pattern) => Permission.evaluate(permission, pattern, rules))
    const respelled = spellings.filter((text) => !patterns.includes(text))
    verdicts.push(
      ...respelled
        .map((text) => Permission.evaluate(permission, text, rules))
        .filter(({ pattern }) => pattern !== "*"),
    )
    if (opaque !== undefined) {
      const strict = rules.filter(
        ({ action, pattern }) => action !== "allow" || [opaque, "*"].includes(pattern),
      )
      verdicts.push(Permission.evaluate(permission, opaque, strict))
    }
    const denial = verdicts.find((rule) => rule.action === "deny")
    if (denial) {
      throw new Error(
        `Permission denied by the rule ${denial.permission}: "${denial.pattern}". ` +
          "Only the operator can change it, in OPENCODE_MCP_PERMISSIONS.",
      )
    }
    const rivalAsks = this.rival?.asks(permission, { patterns, opaque, spellings }) ?? false
    return rivalAsks || verdicts.some((rule) => rule.action === "ask")
  }

  action(permission: string, pattern: string): Action {
    const { action } = Permission.evaluate(permission, pattern, this.concerning(permission))
    const rivals = this.rival?.action(permission, pattern) ?? "allow"
    return action === "deny" || rivals === "allow" ? action : rivals
  }

  /** Whether a rule for this very permission allows it, and by more than wildcards. */
  allowsByName(permission: string, pattern: string): boolean {
    const isSpecific = (rule: Rule) =>
      rule.permission === permission && /[^*?./]/.test(rule.pattern)
    const rules = this.concerning(permission).filter(
      (rule) => rule.action !== "allow" || isSpecific(rule),
    )
    return Permission.evaluate(permission, pattern, rules).action === "allow"
  }

  /**
   * Upstream compiles a regular expression for each rule that it tries, so it is given only those
   * that can match.
   */
  private concerning(permission: string): Rule[] {
    const names = (rule: Rule) =>
      Permission.evaluate(permission, "", [{ ...rule, pattern: "*", action: "deny" }]).action ===
      "deny"
    const rules = this.byPermission.get(permission) ?? this.rules.filter(names)
    this.byPermission.set(permission, rules)
    return rules
  }
}
