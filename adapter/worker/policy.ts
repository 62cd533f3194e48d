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

const PERMANENT: Rules = { external_directory: "deny", task: "deny", question: "deny" }

export class Policy {
  private readonly rules: Rule[]
  private readonly byPermission = new Map<string, Rule[]>()

  constructor(rules: Rules[]) {
    this.rules = Permission.merge(
      ...[DEFAULTS, ...rules, PERMANENT].map((layer) => Permission.fromConfig(layer)),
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
    return verdicts.some((rule) => rule.action === "ask")
  }

  action(permission: string, pattern: string): Action {
    return Permission.evaluate(permission, pattern, this.concerning(permission)).action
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
