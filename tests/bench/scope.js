// Stands in for a test's context, so that `Place` and `website` clean up after a piece of the
// benchmark.
const open = new Set()
let isEnding = false

/** Gives `work` an object with `after`, and runs what it registered, latest first. */
export async function within(work) {
  if (isEnding) throw new Error("interrupted")
  const cleanups = []
  open.add(cleanups)
  try {
    return await work({ after: (cleanup) => cleanups.push(cleanup) })
  } finally {
    await close(cleanups)
  }
}

export async function closeAll() {
  isEnding = true
  for (const cleanups of [...open].reverse()) await close(cleanups)
}

async function close(cleanups) {
  while (cleanups.length) await cleanups.pop()()
  open.delete(cleanups)
}
