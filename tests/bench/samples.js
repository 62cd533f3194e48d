// Taking times, and their statistics.
const PATIENCE_MS = 60_000

/** `{ms, reply}`. `check` gets the reply once the clock has stopped. */
export async function timed(work, check) {
  let timer
  const late = new Promise((_, reject) => {
    timer = setTimeout(() => reject(new Error(`no answer in ${PATIENCE_MS / 1000} s`)), PATIENCE_MS)
  })
  const began = performance.now()
  try {
    const reply = await Promise.race([work(), late])
    const ms = performance.now() - began
    await check?.(reply)
    return { ms, reply }
  } finally {
    clearTimeout(timer)
  }
}

/** The times of `count` runs of a job, after `warmUps` that do not count. */
export async function repeat(count, job, warmUps = 0) {
  const times = []
  for (let run = 0; run < warmUps + count; run++) times.push((await job()).ms)
  return times.slice(warmUps)
}

/**
 * Each item once a round, and each round starts one further on, so that drift in the machine falls
 * on all alike.
 */
export function* interleaved(items, rounds) {
  for (let round = 0; round < rounds; round++) {
    for (let index = 0; index < items.length; index++) yield items[(round + index) % items.length]
  }
}

const ascending = (values) => values.toSorted((a, b) => a - b)
export const sum = (values) => values.reduce((total, value) => total + value, 0)
export const mean = (values) => sum(values) / values.length
export const geometricMean = (values) => Math.exp(mean(values.map(Math.log)))

export function median(values) {
  const middle = (values.length - 1) / 2
  return mean(ascending(values).slice(Math.floor(middle), Math.ceil(middle) + 1))
}

/**
 * Batches of values, by what was measured and of whom. A batch is usually what one process gave.
 */
export class Samples {
  #batches = new Map()

  add(measure, subject, values) {
    this.#batches.set(`${measure}\n${subject}`, [...this.#of(measure, subject), [values].flat()])
  }

  has(measure, subject) {
    return this.#of(measure, subject).length > 0
  }

  /** The median of the batches' medians. */
  p50(measure, subject) {
    return median(this.#of(measure, subject).map(median))
  }

  /** Of all values, by nearest rank: with fewer than 100, the largest. */
  p99(measure, subject) {
    const all = ascending(this.#of(measure, subject).flat())
    return all[Math.ceil(all.length * 0.99) - 1]
  }

  #of(measure, subject) {
    return this.#batches.get(`${measure}\n${subject}`) ?? []
  }
}
