// Pairs this browser, follows the server, and sends forms. The server renders every page.
import { showWaiting, waitingIds } from "./alerts.js"
import { element, main, shownStamps, showParts } from "./parts.js"

/**
 * @typedef {object} Update
 * @property {string} section
 * @property {import("./parts.js").Part[]} parts
 * @property {import("./alerts.js").Alert[]} waiting
 */

const KEY = "notioncode-console-key"
/** Longer than the server holds a poll. A phone that changes network is told nothing else. */
const PATIENCE_MS = 35_000
const RETRY_MS = 2000
/** Between two updates, so that a busy chat cannot keep the page from drawing. */
const BREATH_MS = 25
const NOTICE_MS = 5000

class Refusal extends Error {
  /**
   * @param {number} status
   * @param {string} words
   */
  constructor(status, words) {
    super(words)
    this.status = status
  }
}

let following = new AbortController()
/** @type {ReturnType<typeof setTimeout> | undefined} */
let noticeTimer

/** @param {number} ms */
const sleep = (ms) => new Promise((resolve) => setTimeout(resolve, ms))
const linkCode = () => /^#pair=([\w-]*)/.exec(location.hash)?.[1]

/** @param {unknown} error */
const describe = (error) =>
  error instanceof Refusal ? error.message : "The server cannot be reached."

/** @param {"pairing" | "unpaired" | "live" | "offline"} state */
function enter(state) {
  document.body.dataset.state = state
}

/**
 * @param {"pair" | "view" | "act"} path
 * @param {{body?: object, secret?: string, signal?: AbortSignal}} request
 * @returns {Promise<unknown>}
 */
async function call(path, { body, secret = localStorage.getItem(KEY) ?? "", signal }) {
  const headers = { authorization: `Bearer ${secret}`, "content-type": "application/json" }
  const options = { method: "POST", headers, body: JSON.stringify(body), signal }
  const response = await fetch(`/console/${path}`, options)
  if (response.ok) return response.json()
  // What is not in our words is a proxy's or a tunnel's.
  const { error } = await response.json().catch(() => ({}))
  throw typeof error === "string" ? new Refusal(response.status, error) : new Error("no answer")
}

/** @param {string} words */
function shutOut(words) {
  showParts([])
  showWaiting([])
  element("#refusal").textContent = words
  enter("unpaired")
}

/** Shows what the address names, and keeps that current until it is called again. */
async function follow(isNewPage = false) {
  following.abort()
  following = new AbortController()
  const { signal } = following
  // A link's code is spent only by a click, so a preview of the link spends nothing.
  if (linkCode() !== undefined) {
    enter("pairing")
    return element("#pair").focus()
  }
  if (!localStorage.getItem(KEY)) return shutOut("")
  // A browser makes only six connections to a host, and each link to a request opens a tab. So of
  // the tabs that nobody sees, only one polls.
  if (!document.hidden || !navigator.locks) return poll(signal, isNewPage)
  await navigator.locks.request(KEY, { signal }, () => poll(signal, isNewPage)).catch(() => {})
}

/**
 * @param {AbortSignal} signal
 * @param {boolean} isNewPage
 */
async function poll(signal, isNewPage) {
  let hold = false
  let isShown = !isNewPage
  while (!signal.aborted) {
    try {
      const body = { location: location.hash, stamps: shownStamps(), waiting: waitingIds(), hold }
      const limit = AbortSignal.any([signal, AbortSignal.timeout(PATIENCE_MS)])
      const update = /** @type {Update} */ (await call("view", { body, signal: limit }))
      if (signal.aborted) return
      show(update)
      if (!isShown) {
        main.focus({ preventScroll: true })
        scrollTo(0, 0)
      }
      isShown = true
      hold = true
      await sleep(BREATH_MS)
    } catch (error) {
      if (signal.aborted) return
      if (error instanceof Refusal && error.status === 401) {
        localStorage.removeItem(KEY)
        return shutOut("Its access has been revoked, or has expired.")
      }
      element("#cause").textContent = describe(error)
      enter("offline")
      hold = false
      await sleep(RETRY_MS)
    }
  }
}

/** @param {Update} update */
function show({ section, parts, waiting }) {
  enter("live")
  for (const tab of document.querySelectorAll("[data-section]")) {
    tab.ariaCurrent = tab.getAttribute("data-section") === section ? "page" : null
  }
  showParts(parts)
  showWaiting(waiting)
}

/**
 * @param {string} words
 * @param {"good" | "bad"} tone
 */
function tell(words, tone) {
  const notice = element("#notice")
  notice.textContent = words
  notice.className = tone
  clearTimeout(noticeTimer)
  noticeTimer = setTimeout(() => notice.replaceChildren(), NOTICE_MS * (tone === "bad" ? 2 : 1))
}

/** @param {SubmitEvent} event */
async function act(event) {
  event.preventDefault()
  const { target: form, submitter } = event
  if (!(form instanceof HTMLFormElement) || form.ariaBusy || submitter?.ariaDisabled) return
  const body = Object.fromEntries(new FormData(form, submitter))
  form.ariaBusy = "true"
  try {
    const outcome = /** @type {{notice: string, location: string | null}} */ (
      await call("act", { body })
    )
    tell(outcome.notice, "good")
    form.reset()
    if (outcome.location) {
      history.replaceState(null, "", outcome.location)
      follow(true)
    }
  } catch (error) {
    tell(describe(error), "bad")
  } finally {
    form.ariaBusy = null
  }
}

async function pair() {
  const button = element("#pair")
  if (button.ariaBusy) return
  button.ariaBusy = "true"
  try {
    const { key } = /** @type {{key: string}} */ (await call("pair", { secret: linkCode() }))
    localStorage.setItem(KEY, key)
    location.replace("#/")
  } catch (error) {
    if (!(error instanceof Refusal)) return tell(describe(error), "bad")
    history.replaceState(null, "", "#/")
    if (!localStorage.getItem(KEY)) return shutOut(error.message)
    // Someone who opens their link a second time is paired already.
    follow()
  } finally {
    button.ariaBusy = null
  }
}

element("#pair").addEventListener("click", pair)
main.addEventListener("submit", act)
addEventListener("hashchange", () => {
  element("#notice").replaceChildren()
  follow(true)
})
addEventListener("online", () => follow())
// Another tab has been paired, or shut out.
addEventListener("storage", () => follow())
document.addEventListener("visibilitychange", () => follow())
follow()
