// Changes files under a hail of signals whose handler does not restart calls, and counts failures.
#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <sys/resource.h>
#include <sys/time.h>
#include <sys/wait.h>
#include <unistd.h>

static _Atomic int signals, failures;
static pthread_barrier_t handled;

static void count(int signal) { signals++; }

static void set_timer(int microseconds) {
  setitimer(ITIMER_REAL, &(struct itimerval){{0, microseconds}, {0, microseconds}}, NULL);
}

static void *churn(void *name) {
  set_timer(500);
  for (int enough = signals + 200; signals < enough;) {
    failures += close(open(name, O_WRONLY | O_CREAT, 0600)) != 0;
    failures += unlink(name) != 0;
    failures += kill(getpid(), 0) != 0;
    failures += setpriority(PRIO_PROCESS, 0, getpriority(PRIO_PROCESS, 0)) != 0;
  }
  set_timer(0);
  return NULL;
}

static void *churn_once_handled(void *name) {
  pthread_barrier_wait(&handled);
  return churn(name);
}

// The timer's signal goes to the one thread that does not block it.
static void join(pthread_t thread) {
  sigset_t alarm;
  sigemptyset(&alarm);
  sigaddset(&alarm, SIGALRM);
  pthread_sigmask(SIG_BLOCK, &alarm, NULL);
  pthread_join(thread, NULL);
  pthread_sigmask(SIG_UNBLOCK, &alarm, NULL);
}

int main(void) {
  pthread_t thread;
  pthread_barrier_init(&handled, NULL, 2);
  pthread_create(&thread, NULL, churn_once_handled, "older-thread");
  sigaction(SIGALRM, &(struct sigaction){.sa_handler = count}, NULL);
  pthread_barrier_wait(&handled);
  join(thread);
  pthread_create(&thread, NULL, churn, "newer-thread");
  join(thread);
  churn("main-thread");
  if (fork() == 0) {
    churn("child");
    printf("%d failed\n", failures);
  }
  wait(NULL);
}
