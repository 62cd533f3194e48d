// The AI SDK provider, which the host loads by this file's URL.
import { type Call, type Part, PROVIDER, type Stream } from "./host.ts"

export const PROVIDER_URL = import.meta.url

/**
 * The host finds the provider by this name's prefix. `stream` is a closure because the host
 * publishes plain options.
 */
export function createNotion({ stream }: { stream: Stream }) {
  return {
    languageModel: (modelId: string) => ({
      specificationVersion: "v3",
      provider: PROVIDER,
      modelId,
      supportedUrls: {},
      async doStream(call: Call) {
        const parts = stream(modelId, call)
        const pull = async (controller: ReadableStreamDefaultController<Part>) => {
          const next = await parts.next()
          if (next.done) controller.close()
          else controller.enqueue(next.value)
        }
        return {
          stream: new ReadableStream<Part>({ pull, cancel: () => void parts.return(undefined) }),
        }
      },
    }),
  }
}
