/** One list of rules, in which the last match wins. The matching is upstream's. */
import type { Action } from "./protocol.ts"
import type { Judgement } from "./shell/syntax.ts"
import { Permission, type Rule } from "./upstream.js"

export class Ruleset {
  private readonly byPermission = new Map<string, Rule[]>()

  /** `remedy` says who can change a denial, and where. */
  constructor(
    private readonly rules: Rule[],
    private readonly remedy = "",
  ) {}

  /** The rules that ask. Throws if any pattern is denied. */
  asking(permission: string, judgement: Judgement): Rule[] {
    const verdicts = this.verdicts(permission, judgement)
    const denial = verdicts.find((rule) => rule.action === "deny")
    if (denial) {
      const rule = `${denial.permission}: "${denial.pattern}"`
      throw new Error(`Permission denied by the rule ${rule}. ${this.remedy}`)
    }
    return verdicts.filter((rule) => rule.action === "ask")
  }

  verdict(permission: string, pattern: string): Rule {
    return Permission.evaluate(permission, pattern, this.concerning(permission))
  }

  action(permission: string, pattern: string): Action {
    return this.verdict(permission, pattern).action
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

  followedBy(later: Rule[]): Ruleset {
    return new Ruleset([...this.rules, ...later], this.remedy)
  }

  private verdicts(permission: string, { patterns, opaque, spellings = [] }: Judgement): Rule[] {
    const verdicts = patterns.map((pattern) => this.verdict(permission, pattern))
    const respelled = spellings.filter((text) => !patterns.includes(text))
    verdicts.push(
      ...respelled
        .map((text) => this.verdict(permission, text))
        .filter(({ pattern }) => pattern !== "*"),
    )
    if (opaque !== undefined) {
      const strict = this.concerning(permission).filter(
        ({ action, pattern }) => action !== "allow" || [opaque, "*"].includes(pattern),
      )
      verdicts.push(Permission.evaluate(permission, opaque, strict))
    }
    return verdicts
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
