"""Python does not repeat an interrupted mkdir or rmdir, so one EINTR ends this."""

import os
import signal

signals = []
signal.signal(signal.SIGALRM, lambda *_: signals.append(1))
signal.setitimer(signal.ITIMER_REAL, 0.001, 0.001)
while len(signals) < 300:
    os.mkdir("python")
    os.rmdir("python")
signal.setitimer(signal.ITIMER_REAL, 0)
print("done")
