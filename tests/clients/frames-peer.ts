// The worker's side of the channel, sending back each frame that it receives.
import { connect } from "../../adapter/worker/channel.ts"

await connect((message, contents, send) => {
  const middle = contents.length >> 1
  send(message as never, [contents.subarray(0, middle), contents.subarray(middle)])
})
