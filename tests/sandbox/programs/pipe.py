"""An open that waits for a pipe's reader must still end with a signal."""

import ctypes
import errno
import os
import signal

libc = ctypes.CDLL(None, use_errno=True)
os.mkfifo("pipe")
signal.signal(signal.SIGALRM, lambda *_: None)
signal.setitimer(signal.ITIMER_REAL, 0.02, 0.02)
libc.open(b"pipe", os.O_WRONLY)
signal.setitimer(signal.ITIMER_REAL, 0)
print(errno.errorcode[ctypes.get_errno()])
