/* Records where a Python process got a fatal signal, and then lets it die of that signal.
 *
 * faulthandler alone would not do: it shows no native frame, and notebook kernels and test runners
 * turn it to their own stderr. */
#define _GNU_SOURCE
#include <execinfo.h>
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

static const int fatal[] = {SIGSEGV, SIGBUS, SIGILL, SIGFPE, SIGABRT};
static char folder[4096], spare_stack[1 << 17];
static int dump_signal, dump_file;
static struct sigaction dump_action;
static volatile sig_atomic_t entered;

static void record(int number) {
  char partial[4200], whole[4200];
  void *frames[128];
  sigset_t blocked;
  if (__sync_lock_test_and_set(&entered, 1)) { /* Another thread is at it, and will end the process. */
    sleep(10);
    _exit(128 + number);
  }
  signal(SIGALRM, SIG_DFL);
  alarm(10); /* The heap may be locked. */
  snprintf(partial, sizeof partial, "%s/%d.part", folder, (int)getpid());
  snprintf(whole, sizeof whole, "%s/%d-%d.crash", folder, (int)getpid(), number);
  int file = open(partial, O_WRONLY | O_CREAT | O_TRUNC, 0600);
  if (file >= 0) {
    backtrace_symbols_fd(frames, backtrace(frames, 128), file);
    /* faulthandler writes the Python frames to dump_file on dump_signal. */
    sigemptyset(&blocked);
    sigaddset(&blocked, dump_signal);
    sigprocmask(SIG_UNBLOCK, &blocked, NULL);
    sigaction(dump_signal, &dump_action, NULL);
    if (dup2(file, dump_file) >= 0) raise(dump_signal);
    rename(partial, whole);
  }
  signal(number, SIG_DFL);
  raise(number); /* It is blocked, and comes as this handler returns. */
}

void extinstall_watch(const char *records, int python_signal, int python_file) {
  struct sigaction action = {.sa_handler = record, .sa_flags = SA_ONSTACK}, earlier;
  stack_t stack = {.ss_sp = spare_stack, .ss_size = sizeof spare_stack};
  void *frame;
  snprintf(folder, sizeof folder, "%s", records);
  dump_signal = python_signal;
  dump_file = python_file;
  sigaction(dump_signal, NULL, &dump_action);
  backtrace(&frame, 1); /* Its first call loads a library, which a handler must not. */
  sigaltstack(&stack, NULL);
  for (size_t index = 0; index < sizeof fatal / sizeof *fatal; index++) {
    sigaction(fatal[index], NULL, &earlier);
    if (earlier.sa_handler == SIG_DFL) sigaction(fatal[index], &action, NULL);
  }
}
