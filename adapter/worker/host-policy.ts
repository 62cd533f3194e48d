/** The rules that a chat turn brings from OpenCode, read as OpenCode reads them. */
import { tmpdir } from "node:os"
import { dirname, join, relative, resolve } from "node:path"
import type { HostRules } from "./protocol.ts"
import { Ruleset } from "./ruleset.ts"
import type { Judgement } from "./shell/syntax.ts"
import { type Rule, Truncate } from "./upstream.js"

const ABOUT_FILES = ["read", "edit"]

const isBeneath = (folder: string, path: string) => !/^\.\.(\/|$)/.test(relative(folder, path))

export class HostPolicy {
  /** What the user has answered with "always". */
  readonly approved: Rule[]
  /** Without the project's rules, and with them. The stricter holds. */
  private readonly rulesets: Ruleset[]
  private readonly usersOwn: Ruleset
  private readonly worktree: string

  constructor(
    { agent, worktree, inForce, stock, usersOwn, approved }: HostRules,
    private readonly root: string,
  ) {
    const remedy = (owner: string) =>
      `It is ${owner}, in OpenCode, for the agent \`${agent}\`. Do not work round it.`
    this.rulesets = [
      new Ruleset([...stock, ...usersOwn], remedy("the user's")),
      new Ruleset(inForce, remedy("the project's or the session's")),
    ]
    this.usersOwn = new Ruleset(usersOwn)
    this.worktree = worktree
    this.approved = approved
  }

  /** Throws if any pattern is denied, whatever has been approved. */
  asks(permission: string, judgement: Judgement): boolean {
    if (ABOUT_FILES.includes(permission)) this.refuseOutside(judgement.patterns)
    const spelled = this.spell(permission, judgement)
    const counts = (rule: Rule) => !judgement.isIncidental || rule.pattern !== "*"
    const asks = (rules: Ruleset) => rules.asking(permission, spelled).some(counts)
    return this.rulesets.filter(asks).some((rules) => asks(rules.followedBy(this.approved)))
  }

  /**
   * For a tool that the host runs: whether the user's own rules ask, where the host would not.
   * Throws if they deny it.
   */
  asksBeforeHost(permission: string, pattern: string): boolean {
    const [withoutProject, inForce] = this.rulesets as [Ruleset, Ruleset]
    if (!withoutProject.asking(permission, { patterns: [pattern] }).length) return false
    const isApproved = this.hasApproved(permission, { patterns: [], found: [pattern] })
    return !isApproved && inForce.action(permission, pattern) === "allow"
  }

  /** Whether a file that the model did not name is to be left out. */
  hides(pattern: string): boolean {
    try {
      return this.asks("read", { patterns: [pattern], isIncidental: true })
    } catch {
      return true
    }
  }

  /** Whether the user has said "always" to each command of a line. */
  hasApproved(permission: string, { found = [] }: Judgement): boolean {
    const approved = new Ruleset(this.approved)
    return found.length > 0 && found.every((one) => approved.action(permission, one) === "allow")
  }

  /** Only the user's own rules can stand for a person. */
  allowsFileByName(pattern: string): boolean {
    const spellings = [pattern, this.fromWorktree(pattern)]
    return spellings.some((spelling) => this.usersOwn.allowsByName("read", spelling))
  }

  allowsFetchByName(url: string): boolean {
    const { permission, action } = this.usersOwn.verdict("webfetch", url)
    return permission === "webfetch" && action === "allow"
  }

  /** OpenCode's own patterns decide. Ours can still meet a rule that names them. */
  private spell(permission: string, judgement: Judgement): Judgement {
    const { patterns, found, spellings = [] } = judgement
    if (ABOUT_FILES.includes(permission))
      return { patterns: patterns.map((path) => this.fromWorktree(path)), spellings: patterns }
    if (!found?.length) return { patterns, spellings }
    return { patterns: found, spellings: [...patterns, ...spellings] }
  }

  private fromWorktree(pattern: string): string {
    return relative(this.worktree, resolve(this.root, pattern))
  }

  /** The grant of a folder answers `ask`, but not `deny`. */
  private refuseOutside(patterns: string[]): void {
    const repository = this.worktree === "/" ? [] : [this.worktree]
    const inside = [this.root, ...repository, tmpdir(), Truncate.DIR]
    const folders = patterns
      .map((pattern) => resolve(this.root, pattern))
      .filter((path) => !inside.some((folder) => isBeneath(folder, path)))
      .map((path) => join(dirname(path), "*"))
    for (const rules of this.rulesets) rules.asking("external_directory", { patterns: folders })
  }
}
