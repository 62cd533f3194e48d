"""Changes the project through the calls that the usual commands do not make."""

import ctypes
import os
import struct

libc = ctypes.CDLL(None, use_errno=True)
AT_FDCWD, RENAME_EXCHANGE, SYS_OPENAT2 = -100, 2, 437

os.link("a", "linked")
os.mkfifo("pipe")
os.unlink("pipe")
os.fchmod(os.open("a", os.O_RDONLY), 0o600)
assert libc.renameat2(AT_FDCWD, b"b", AT_FDCWD, b"d/a", RENAME_EXCHANGE) == 0
assert libc.renameat(AT_FDCWD, b"d/a", AT_FDCWD, b"d/e/b") == 0

# The owner may read and write, and nobody else may do anything.
entries = [struct.pack("HHi", tag, rights, -1) for tag, rights in [(1, 6), (4, 0), (32, 0)]]
os.setxattr("b", "system.posix_acl_access", struct.pack("I", 2) + b"".join(entries))

# Without namespaces, Landlock ABI 2 cannot confine these two, so the sandbox refuses them.
how = struct.pack("QQQ", os.O_WRONLY | os.O_TRUNC, 0, 0)
opened = libc.syscall(SYS_OPENAT2, AT_FDCWD, b"b", how, ctypes.c_size_t(len(how))) >= 0
truncated = libc.truncate(b"d/e/b", ctypes.c_long(1)) == 0
print(opened, truncated)
