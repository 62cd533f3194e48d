// Phones show a notification only through a service worker. This one sees no request, and only
// opens the page that a notification is about.
const worker = /** @type {ServiceWorkerGlobalScope} */ (/** @type {unknown} */ (self))

worker.addEventListener("notificationclick", (event) => {
  event.notification.close()
  event.waitUntil(open(event.notification.data))
})

/** @param {string} location */
async function open(location) {
  const windows = await worker.clients.matchAll({ type: "window", includeUncontrolled: true })
  const page = windows.find(({ url }) => new URL(url).pathname === "/console")
  page?.postMessage(location)
  await (page ? page.focus() : worker.clients.openWindow(`/console${location}`))
}
