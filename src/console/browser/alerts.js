// Draws a person's eye to the requests that wait: a count, and a notification for each.
import { element } from "./parts.js"

/**
 * @typedef {object} Alert
 * @property {string} id
 * @property {string} title
 * @property {string} project
 * @property {string} location
 * @property {boolean} needs_person
 */

const offer = element("#notify")
const canNotify = "Notification" in globalThis && "serviceWorker" in navigator

/** @type {Alert[]} */
let waiting = []
/** @type {Promise<ServiceWorkerRegistration> | undefined} */
let registration
/** Keeps updates of the notifications in order. */
let queue = Promise.resolve()

if (canNotify) {
  offer.hidden = Notification.permission !== "default"
  offer.addEventListener("click", async () => {
    offer.hidden = (await Notification.requestPermission()) !== "default"
  })
  navigator.serviceWorker.onmessage = ({ data }) => {
    location.hash = data
  }
}

export const waitingIds = () => waiting.map(({ id }) => id)

/** @param {Alert[]} alerts */
export function showWaiting(alerts) {
  const known = waitingIds()
  const fresh = alerts.filter(({ id }) => !known.includes(id))
  const hasChanged = fresh.length > 0 || alerts.length !== known.length
  waiting = alerts
  element("#count").textContent = alerts.length ? String(alerts.length) : ""
  document.title = alerts.length ? `(${alerts.length}) notioncode` : "notioncode"
  if (hasChanged && canNotify && Notification.permission === "granted") {
    queue = queue.then(() => notify(fresh.filter((it) => it.needs_person))).catch(console.warn)
  }
}

/** @param {Alert[]} fresh */
async function notify(fresh) {
  registration ??= startWorker()
  const worker = await registration
  for (const shown of await worker.getNotifications()) {
    if (!waitingIds().includes(shown.tag)) shown.close()
  }
  for (const { id, title, project, location } of fresh) {
    const body = `The AI is waiting for you in ${project}.`
    await worker.showNotification(title, { body, tag: id, data: location })
  }
}

async function startWorker() {
  const started = await navigator.serviceWorker.register("/console/worker.js")
  while (!started.active) {
    const pending = started.installing ?? started.waiting
    if (!pending) throw new Error("the worker for notifications did not start")
    await new Promise((resolve) => pending.addEventListener("statechange", resolve, { once: true }))
  }
  return started
}
