// Leaks if it has an argument. Its handler makes the gate trace it until the leak check does.
#include <signal.h>
#include <stdlib.h>

static void ignore(int signal) {}

int main(int count, char **arguments) {
  sigaction(SIGALRM, &(struct sigaction){.sa_handler = ignore}, NULL);
  for (int round = 0; round < 10; round++) {
    void *volatile block = malloc(77);
    if (count == 1) free(block);
  }
}
