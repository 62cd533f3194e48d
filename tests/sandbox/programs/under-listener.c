// Runs its arguments under a seccomp listener that stops nothing, as WSL2 runs every program.
#include <fcntl.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

int main(int count, char **arguments) {
  struct sock_filter allow = BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW);
  struct sock_fprog program = {1, &allow};
  prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0);
  int flags = SECCOMP_FILTER_FLAG_NEW_LISTENER;
  int listener = syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, flags, &program);
  if (count < 2 || listener < 0) return 1;
  // A listener counts only while it is open, and the program may close what it inherits.
  int parent = getpid();
  if (fork() == 0) {
    prctl(PR_SET_PDEATHSIG, 9);
    for (int stream = 0; stream < 3; stream++) close(stream);
    while (getppid() == parent) pause();
    return 0;
  }
  execvp(arguments[1], arguments + 1);
  return 1;
}
