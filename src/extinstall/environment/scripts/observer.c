/* Preloaded into every program of a build, to log the files, folders, programs and variables that it looks at.
 *
 * A record is "KIND\0PROGRAM\0VALUE\0", appended to the file `log` beside this library. build/observe/trace.py lists the
 * kinds. Nothing here allocates memory, since it also runs between vfork and exec. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <unistd.h>

#define MAX_PATH 4096
/* The file `seen` is a hash set of the records so far, which all processes share. Its first slot flags a lost record. */
#define SLOTS (1 << 18)

/* Every wrapped function takes only integers and pointers, and so can be passed on as if it took six of them. */
typedef long (*Function)(long, long, long, long, long, long);

static char log_path[MAX_PATH], preload[MAX_PATH];
static const char *program;
static uint64_t *seen;
static char **arguments;
static int is_python;

static char *lookup(char *const *variables, const char *name) {
  size_t length = strlen(name);
  for (; variables && *variables; variables++)
    if (!strncmp(*variables, name, length) && (*variables)[length] == '=') return *variables + length + 1;
  return NULL;
}

static int is_muted(void) { return !seen || lookup(environ, "EXTINSTALL_MUTED"); }

static void append(const char *kind, const char *value, size_t length) {
  struct iovec parts[] = {
      {(void *)kind, strlen(kind) + 1}, {(void *)program, strlen(program) + 1}, {(void *)value, length}, {"", 1}};
  long size = parts[0].iov_len + parts[1].iov_len + length + 1;
  int file = syscall(SYS_openat, AT_FDCWD, log_path, O_WRONLY | O_APPEND | O_CLOEXEC);
  if (file < 0 || syscall(SYS_writev, file, parts, 4) != size) seen[0] = 1;
  if (file >= 0) syscall(SYS_close, file);
}

static void append_once(const char *kind, const char *value) {
  const char *parts[] = {kind, program, value};
  uint64_t hash = 14695981039346656037u; /* FNV-1a */
  for (int part = 0; part < 3; part++)
    for (size_t at = 0, end = strlen(parts[part]); at <= end; at++) hash = (hash ^ (uint8_t)parts[part][at]) * 1099511628211u;
  uint64_t *slot = seen + 1 + hash % (SLOTS - 16), *last = slot + 8;
  while (slot < last && *slot && *slot != hash) slot++;
  if (*slot == hash) return;
  append(kind, value, strlen(value));
  *slot = hash; /* A race here costs only a repeated record. */
}

/* Writes the absolute form of `path`, which may be relative to the open `folder`, into 2 * MAX_PATH bytes. */
static int make_absolute(char *absolute, int folder, const char *path) {
  long length = 0;
  if (!path || !*path || strlen(path) >= MAX_PATH) return 0;
  if (*path != '/') {
    char link[32] = "/proc/self/cwd";
    if (folder != AT_FDCWD) snprintf(link, sizeof link, "/proc/self/fd/%d", folder);
    length = syscall(SYS_readlinkat, AT_FDCWD, link, absolute, MAX_PATH - 1);
    if (length <= 0) return 0;
    absolute[length++] = '/';
  }
  strcpy(absolute + length, path);
  return 1;
}

static void log_path_use(const char *kind, int folder, const char *path) {
  char absolute[2 * MAX_PATH];
  int error = errno;
  if (!is_muted() && make_absolute(absolute, folder, path)) append_once(kind, absolute);
  errno = error;
}

static void log_name(const char *kind, const char *name) {
  int error = errno;
  if (!is_muted()) append_once(kind, name);
  errno = error;
}

static Function next_function(const char *name) {
  void *found = dlsym(RTLD_NEXT, name);
  /* From glibc 2.33, __xstat and its kin have only their old versions: these, on x86-64 and on ARM. */
  const char *versions[] = {"GLIBC_2.2.5", "GLIBC_2.4", "GLIBC_2.17"};
  for (int at = 0; !found && at < 3; at++) found = dlvsym(RTLD_NEXT, name, versions[at]);
  return (Function)found;
}

/* Defines the libc function `name`, which runs `before` on its arguments a to f, and then the real one. */
#define WRAP(name, before)                                              \
  long wrapped_##name(long, long, long, long, long, long) __asm__(#name); \
  long wrapped_##name(long a, long b, long c, long d, long e, long f) { \
    static Function real;                                               \
    if (!real) real = next_function(#name);                             \
    before;                                                             \
    return real(a, b, c, d, e, f);                                      \
  }
#define WRAP_64(name, before) WRAP(name, before) WRAP(name##64, before)
#define AT(kind, folder, path) log_path_use(kind, folder, (const char *)path)
#define USE(kind, path) AT(kind, AT_FDCWD, path)
#define BY_FLAGS(flags) (flags & (O_WRONLY | O_CREAT | O_TRUNC) ? "write" : flags & O_PATH ? "stat" : "read")
#define BY_MODE(mode) (*(const char *)mode == 'r' ? "read" : "write")

WRAP_64(open, USE(BY_FLAGS(b), a))
WRAP(__open_2, USE(BY_FLAGS(b), a))
WRAP(__open64_2, USE(BY_FLAGS(b), a))
WRAP_64(openat, AT(BY_FLAGS(c), a, b))
WRAP(__openat_2, AT(BY_FLAGS(c), a, b))
WRAP(__openat64_2, AT(BY_FLAGS(c), a, b))
WRAP_64(fopen, USE(BY_MODE(b), a))
WRAP_64(freopen, USE(BY_MODE(b), a))
WRAP(opendir, USE("read", a))
WRAP_64(scandir, USE("read", a))

WRAP_64(stat, USE("stat", a))
WRAP_64(lstat, USE("stat", a))
WRAP_64(fstatat, AT("stat", a, b))
WRAP_64(__xstat, USE("stat", b))
WRAP_64(__lxstat, USE("stat", b))
WRAP_64(__fxstatat, AT("stat", b, c))
WRAP(statx, AT("stat", a, b))
WRAP(access, USE("stat", a))
WRAP(eaccess, USE("stat", a))
WRAP(euidaccess, USE("stat", a))
WRAP(faccessat, AT("stat", a, b))
WRAP(chdir, USE("enter", a))

WRAP(mkdir, USE("write", a))
WRAP(rename, USE("write", b))
WRAP(renameat, AT("write", c, d))
WRAP(renameat2, AT("write", c, d))

char *getenv(const char *name) {
  if (!is_python) log_name("getenv", name); /* Python's own code is watched by observer_site.py. */
  return lookup(environ, name);
}

char *secure_getenv(const char *name) { return getenv(name); }

/* Starting a program: it is logged, and gets this library even if its parent has cleared the environment. */

static size_t count(char *const *words) {
  size_t found = 0;
  while (words && words[found]) found++;
  return found;
}

static char **preloading(char *const *variables, char **copy) {
  const char *present = lookup(variables, "LD_PRELOAD");
  if (!seen || (present && strstr(present, strchr(preload, '=') + 1))) return (char **)variables;
  size_t size = count(variables);
  if (size) memcpy(copy, variables, size * sizeof *copy);
  copy[size] = preload; /* The loader takes the last. */
  copy[size + 1] = NULL;
  return copy;
}

#define START(searches, path, variables)                                              \
  char *copy[count((char **)variables) + 2];                                          \
  variables = (long)preloading((char **)variables, copy);                             \
  if (searches && !strchr((const char *)path, '/')) log_name("which", (const char *)path); \
  else USE("exec", path)

WRAP(execve, START(0, a, c))
WRAP(execvpe, START(1, a, c))
WRAP(posix_spawn, START(0, b, f))
WRAP(posix_spawnp, START(1, b, f))

int execv(const char *path, char *const words[]) { return execve(path, words, environ); }

int execvp(const char *name, char *const words[]) { return execvpe(name, words, environ); }

/* Logs how the program ended, once for each C, C++ or CUDA file that it was given. */
static void finish(int status, void *starter) {
  const char *suffixes[] = {".c", ".cc", ".cpp", ".cxx", ".cu"};
  char absolute[2 * MAX_PATH];
  for (char **word = arguments; *word && getpid() == (long)starter && !is_muted(); word++) {
    const char *dot = strrchr(*word, '.');
    for (int at = 0; dot && at < 5; at++)
      if (!strcmp(dot, suffixes[at]) && make_absolute(absolute, AT_FDCWD, *word))
        append(status ? "failed" : "succeeded", absolute, strlen(absolute));
  }
}

__attribute__((constructor)) static void start(int argument_count, char **words) {
  static char executable[MAX_PATH];
  char seen_path[MAX_PATH], pid[16];
  Dl_info self;
  int error = errno;
  if (!dladdr(log_path, &self) || readlink("/proc/self/exe", executable, MAX_PATH - 1) <= 0) return;
  is_python = dlsym(RTLD_DEFAULT, "Py_Initialize") != NULL;
  dlerror();
  int folder = strrchr(self.dli_fname, '/') - self.dli_fname;
  snprintf(log_path, MAX_PATH, "%.*s/log", folder, self.dli_fname);
  snprintf(seen_path, MAX_PATH, "%.*s/seen", folder, self.dli_fname);
  snprintf(preload, MAX_PATH, "LD_PRELOAD=%s %.*s/copy_on_write.so", self.dli_fname, folder, self.dli_fname);
  program = is_python ? "python" : strrchr(executable, '/') + 1;
  arguments = words;

  int file = syscall(SYS_openat, AT_FDCWD, seen_path, O_RDWR | O_CLOEXEC);
  void *shared = mmap(NULL, SLOTS * sizeof *seen, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
  if (file >= 0) close(file);
  seen = shared == MAP_FAILED ? NULL : shared;

  snprintf(pid, sizeof pid, "%d", (int)getpid());
  log_name("start", is_python ? pid : "");
  for (int at = 1; at < argument_count && !is_python; at++) {
    if (words[at][0] != '-') continue;
    if (strstr(words[at], "=native")) log_name("native", words[at]);
    /* As in `sh -c TEXT` and `bash -ec TEXT`. */
    if (words[at][strlen(words[at]) - 1] == 'c' && words[at + 1]) log_name("command", words[at + 1]);
  }
  on_exit(finish, (void *)(long)getpid());
  errno = error;
}

/* A program built with AddressSanitizer would otherwise refuse to start with a library in front of its own. */
const char *__asan_default_options(void) { return "verify_asan_link_order=0"; }
