// Keeps `main` equal to the server's list of parts, and touches only those that have changed.

/** @typedef {{stamp: string, html?: string}} Part */

/** A tap that was on its way when a request moved must not answer the one that took its place. */
const SETTLE_MS = 600
const FOCUSABLE = "a, button, input:not([type=hidden]), summary, [tabindex]"

/** @param {string} selector */
export function element(selector) {
  const found = document.querySelector(selector)
  if (!(found instanceof HTMLElement)) throw new Error(`the page has no ${selector}`)
  return found
}

export const main = element("main")

/** @type {WeakMap<Element, string>} */
const stamps = new WeakMap()
/** @type {WeakMap<Element, ReturnType<typeof setTimeout>>} */
const settling = new WeakMap()

export const shownStamps = () => [...main.children].map((child) => stamps.get(child) ?? "")

/** @param {Part[]} parts */
export function showParts(parts) {
  const old = [...main.children]
  const places = requestPlaces()
  const unclaimed = new Set(old)
  const wanted = parts.map((part) => {
    const kept = old.find((child) => unclaimed.has(child) && stamps.get(child) === part.stamp)
    if (kept) unclaimed.delete(kept)
    return kept ?? build(part, old)
  })
  const restorers = [...unclaimed].flatMap((gone) => {
    const heir = gone.id && wanted.find(({ id }) => id === gone.id)
    return heir ? [carryOver(gone, heir)] : []
  })
  const hadFocus = main.contains(document.activeElement)
  for (const gone of unclaimed) gone.remove()
  for (const [index, child] of wanted.entries()) {
    const present = main.children[index] ?? null
    if (present !== child) main.insertBefore(child, present)
  }
  for (const restore of restorers) restore()
  if (hadFocus && !main.contains(document.activeElement)) main.focus({ preventScroll: true })
  wordTimes()
  for (const [request, place] of requestPlaces()) {
    if (places.get(request) !== place) settle(request)
  }
}

/**
 * @param {Part} part
 * @param {Element[]} old
 */
function build({ stamp, html }, old) {
  const template = document.createElement("template")
  template.innerHTML = html ?? old.find((twin) => stamps.get(twin) === stamp)?.outerHTML ?? ""
  const built = template.content.firstElementChild ?? document.createElement("div")
  stamps.set(built, stamp)
  return built
}

/**
 * Notes what the person has done to a part, and gives the step that does it to the new one.
 * @param {Element} gone
 * @param {Element} heir
 */
function carryOver(gone, heir) {
  const focused = [...gone.querySelectorAll(FOCUSABLE)].findIndex((one) => one.matches(":focus"))
  const scrolled = gone.querySelector(".screen")?.scrollTop ?? 0
  const key = (/** @type {Element} */ file) => file.getAttribute("data-key")
  const closed = [...gone.querySelectorAll("details:not([open])")].map(key)
  return () => {
    for (const file of heir.querySelectorAll("details")) file.open = !closed.includes(key(file))
    if (scrolled) heir.querySelector(".screen")?.scrollTo(0, scrolled)
    const target = heir.querySelectorAll(FOCUSABLE)[focused]
    // The button in that place may now be another row's.
    if (target instanceof HTMLElement && !target.closest("form")) {
      target.focus({ preventScroll: true })
    }
  }
}

/** The preview of an undo asks for an answer too. */
function requestPlaces() {
  const requests = [...main.querySelectorAll(".request, #preview")]
  return new Map(requests.map((request) => [request, request.getBoundingClientRect().top]))
}

/** @param {Element} request */
function settle(request) {
  const mark = (/** @type {string | null} */ state) => {
    for (const button of request.querySelectorAll("button")) button.ariaDisabled = state
  }
  mark("true")
  clearTimeout(settling.get(request))
  settling.set(request, setTimeout(mark, SETTLE_MS, null))
}

const clock = new Intl.DateTimeFormat(undefined, { timeStyle: "short" })
const calendar = new Intl.DateTimeFormat(undefined, { dateStyle: "medium", timeStyle: "short" })

function wordTimes() {
  for (const time of main.querySelectorAll("time")) {
    if (time.textContent) continue
    const moment = new Date(time.dateTime)
    const isToday = moment.toDateString() === new Date().toDateString()
    time.textContent = (isToday ? clock : calendar).format(moment)
  }
}
