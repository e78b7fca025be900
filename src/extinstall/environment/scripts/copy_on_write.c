/* Preloaded into every program of a build, so that what the private copy only borrows acts as if it had been copied.
 *
 * A borrowed entry is a link to the user's file or folder, whose text starts with BORROWED. A read goes through it.
 * Before a write, each borrowed folder on the way becomes a folder of borrowed entries, and the file becomes a copy.
 * Nothing here allocates memory, since it also runs between vfork and exec. System calls are made directly, so that
 * observer.c does not take them for the build's. */
#define _GNU_SOURCE
#include <dirent.h>
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#define MAX_PATH 4096
#define MOST_LINKS 40
#define BORROWED "/./"     /* As in source/folder.py. */
#define LONG_AGO 320000000 /* Likewise. */
#define EXCHANGE 2         /* RENAME_EXCHANGE, which old headers lack. */

/* What a call does with its path. */
enum use {
  READ,    /* Nothing has to be private, except a folder that the path leaves again by "..". */
  INSPECT, /* It does not follow a last link, and so could tell a borrowed entry from a real one. */
  RESOLVE, /* It returns a path, which the build may then write to. */
  ENTER,   /* It makes a folder the base of later paths. */
  RELINK,  /* It adds or removes the last name, and leaves that entry's content alone. */
  WRITE,
};

/* The package's scratch folder, with a final slash. This library is in a subfolder of it. */
static char work[MAX_PATH];
static size_t work_length;

static int status_of(const char *path, struct stat *status, int flags) {
  return syscall(SYS_newfstatat, AT_FDCWD, path, status, flags) == 0;
}

static int read_link(int folder, const char *path, char *text) {
  long length = syscall(SYS_readlinkat, folder, path, text, MAX_PATH - 1);
  text[length > 0 ? length : 0] = 0;
  return length > 0;
}

static int is_borrowed(const char *text) { return !strncmp(text, BORROWED, strlen(BORROWED)); }

static int borrow_entries(int from, int to, const char *original) {
  char entries[2048] __attribute__((aligned(8))), text[MAX_PATH];
  long size;
  while ((size = syscall(SYS_getdents64, from, entries, sizeof entries)) > 0)
    for (long at = 0; at < size; at += ((struct dirent64 *)(entries + at))->d_reclen) {
      const char *name = ((struct dirent64 *)(entries + at))->d_name;
      /* CMake refuses a cache that it wrote in another folder. */
      if (!strcmp(name, ".") || !strcmp(name, "..") || !strcmp(name, "CMakeCache.txt")) continue;
      int is_relative_link = read_link(from, name, text) && *text != '/';
      if (!is_relative_link && snprintf(text, MAX_PATH, "%s/%s", original, name) >= MAX_PATH) return 0;
      if (syscall(SYS_symlinkat, text, to, name)) return 0;
    }
  return size == 0;
}

static int copy_content(int from, int to) {
  long sent;
  while ((sent = syscall(SYS_sendfile, to, from, NULL, 1L << 30)) > 0) continue;
  return sent == 0;
}

/* Makes `fresh` a copy of the file `original`, or a folder that borrows its entries. */
static int make_copy(const char *original, const struct stat *status, const char *fresh) {
  int is_folder = S_ISDIR(status->st_mode), from = syscall(SYS_openat, AT_FDCWD, original, O_RDONLY | O_CLOEXEC);
  if (from < 0) return 0;
  if (is_folder) syscall(SYS_mkdirat, AT_FDCWD, fresh, 0755);
  int flags = O_CLOEXEC | (is_folder ? O_RDONLY : O_WRONLY | O_CREAT | O_EXCL);
  int to = syscall(SYS_openat, AT_FDCWD, fresh, flags, status->st_mode & S_IXUSR ? 0755 : 0644);
  int is_made = to >= 0 && (is_folder ? borrow_entries(from, to, original) : copy_content(from, to));
  struct timespec times[] = {status->st_atim, status->st_mtim};
  if (is_made) syscall(SYS_utimensat, to, NULL, times, 0);
  syscall(SYS_close, from);
  if (to >= 0) syscall(SYS_close, to);
  return is_made;
}

/* Replaces the borrowed entry `link` with a private one, unless another process has just done so. */
static int make_private(const char *link, const struct stat *status) {
  static int made;
  char original[MAX_PATH], fresh[MAX_PATH + 64];
  int lock = syscall(SYS_openat, AT_FDCWD, work, O_RDONLY | O_CLOEXEC), is_private = 1;
  while (syscall(SYS_flock, lock, LOCK_EX) && errno == EINTR) continue;
  if (read_link(AT_FDCWD, link, original) && is_borrowed(original)) {
    snprintf(fresh, sizeof fresh, "%sfresh-%d-%d", work, (int)getpid(), made++);
    is_private = make_copy(original, status, fresh);
    if (is_private && syscall(SYS_renameat2, AT_FDCWD, fresh, AT_FDCWD, link, S_ISDIR(status->st_mode) ? EXCHANGE : 0)) {
      syscall(SYS_unlinkat, AT_FDCWD, link, 0); /* This file system cannot do it in one step. */
      is_private = !syscall(SYS_renameat, AT_FDCWD, fresh, AT_FDCWD, link);
    }
    syscall(SYS_unlinkat, AT_FDCWD, fresh, 0);
  }
  syscall(SYS_flock, lock, LOCK_UN);
  syscall(SYS_close, lock);
  return is_private;
}

/* Whether a borrowed entry has to be private for this use. `rest` is what follows it in the path. */
static int must_be_private(enum use use, const char *original, const char *rest, struct stat *status) {
  int only_looks = use <= RESOLVE && !strstr(rest, "..");
  if (use == READ && only_looks) return 0;
  if (!status_of(original, status, only_looks || (use == RELINK && !*rest) ? AT_SYMLINK_NOFOLLOW : 0)) return 0;
  return S_ISDIR(status->st_mode) || (S_ISREG(status->st_mode) && (use == WRITE || use == RESOLVE));
}

/* Walks `path` as the kernel would, and makes private what `use` needs. Returns the path to give to the real call.
 * That is `text`, of MAX_PATH bytes, if the call is to see the user's own entry; and "" if it must fail. */
static const char *prepare(enum use use, int folder, const char *path, char *text) {
  char done[MAX_PATH] = "", pending[2 * MAX_PATH], *rest = pending;
  struct stat status;
  if (!work_length || !path || !*path || strlen(path) >= MAX_PATH || (use == READ && !strstr(path, ".."))) return path;
  if (*path != '/') {
    snprintf(text, MAX_PATH, folder == AT_FDCWD ? "/proc/self/cwd" : "/proc/self/fd/%d", folder);
    if (!read_link(AT_FDCWD, text, done)) return path;
  }
  if (strncmp(*path == '/' ? path : done, work, work_length - 1)) return path;
  strcpy(pending, path);
  for (int links = 0; *(rest += strspn(rest, "/"));) {
    size_t length = strcspn(rest, "/"), end = strlen(done);
    const char *name = rest;
    rest += length;
    if (length == 2 && !strncmp(name, "..", 2) && end) *strrchr(done, '/') = 0;
    if (length <= 2 && !strncmp(name, "..", length)) continue;
    if (snprintf(done + end, MAX_PATH - end, "/%.*s", (int)length, name) >= (int)(MAX_PATH - end)) return path;
    if (strncmp(done, work, work_length) || !read_link(AT_FDCWD, done, text)) continue;
    if (is_borrowed(text)) {
      if (must_be_private(use, text, rest, &status)) {
        if (make_private(done, &status)) continue;
        if (use > RESOLVE) return "";
      }
      if (use == WRITE && !status_of(text, &status, 0)) return ""; /* It would create the target of a user's link. */
      return use == INSPECT && !*rest ? text : path;
    }
    if ((!*rest && (use == INSPECT || use == RELINK)) || ++links > MOST_LINKS || strlen(rest) >= MAX_PATH) return path;
    memmove(pending + strlen(text), rest, strlen(rest) + 1);
    rest = memcpy(pending, text, strlen(text));
    done[*text == '/' ? 0 : end] = 0;
  }
  return path;
}

/* Every wrapped function takes only integers and pointers, and so can be passed on as if it took six of them. */
typedef long (*Function)(long, long, long, long, long, long);

static Function next_function(const char *name) {
  void *found = dlsym(RTLD_NEXT, name);
  /* From glibc 2.33, __xstat and its kin have only their old versions: these, on x86-64 and on ARM. */
  const char *versions[] = {"GLIBC_2.2.5", "GLIBC_2.4", "GLIBC_2.17"};
  for (int at = 0; !found && at < 3; at++) found = dlvsym(RTLD_NEXT, name, versions[at]);
  return (Function)found;
}

/* Defines the libc function `name`, which runs `before` on its arguments a to f, and then the real one. */
#define WRAP(name, before)                                                \
  long wrapped_##name(long, long, long, long, long, long) __asm__(#name); \
  long wrapped_##name(long a, long b, long c, long d, long e, long f) {   \
    static Function real;                                                 \
    char text[MAX_PATH];                                                  \
    int error = errno;                                                    \
    if (!real) real = next_function(#name);                               \
    before;                                                               \
    errno = error;                                                        \
    return real(a, b, c, d, e, f);                                        \
  }
#define WRAP_64(name, before) WRAP(name, before) WRAP(name##64, before)
#define AT(use, folder, path) path = (long)prepare(use, folder, (const char *)path, text)
#define USE(use, path) AT(use, AT_FDCWD, path)
#define BY_FLAGS(flags) \
  (flags & (O_ACCMODE | O_CREAT | O_TRUNC) ? WRITE : flags & O_DIRECTORY ? ENTER : flags & O_NOFOLLOW ? INSPECT : READ)
#define BY_MODE(mode) (strpbrk((const char *)mode, "wa+") ? WRITE : READ)
#define BY_FOLLOWING(flags) (flags & AT_SYMLINK_NOFOLLOW ? INSPECT : READ)

WRAP_64(open, USE(BY_FLAGS(b), a))
WRAP(__open_2, USE(BY_FLAGS(b), a))
WRAP(__open64_2, USE(BY_FLAGS(b), a))
WRAP_64(openat, AT(BY_FLAGS(c), a, b))
WRAP(__openat_2, AT(BY_FLAGS(c), a, b))
WRAP(__openat64_2, AT(BY_FLAGS(c), a, b))
WRAP_64(fopen, USE(BY_MODE(b), a))
WRAP_64(freopen, USE(BY_MODE(b), a))
WRAP(opendir, USE(READ, a))
WRAP(access, USE(READ, a))
WRAP_64(stat, USE(READ, a))
WRAP_64(__xstat, USE(READ, b))

WRAP_64(lstat, USE(INSPECT, a))
WRAP_64(__lxstat, USE(INSPECT, b))
WRAP_64(fstatat, AT(BY_FOLLOWING(d), a, b))
WRAP_64(__fxstatat, AT(BY_FOLLOWING(e), b, c))
WRAP(statx, AT(BY_FOLLOWING(c), a, b))
WRAP(readlink, USE(INSPECT, a))
WRAP(readlinkat, AT(INSPECT, a, b))
WRAP(realpath, USE(RESOLVE, a))
WRAP(__realpath_chk, USE(RESOLVE, a))
WRAP(canonicalize_file_name, USE(RESOLVE, a))
WRAP(chdir, USE(ENTER, a))

WRAP(mkdir, USE(RELINK, a))
WRAP(mkdirat, AT(RELINK, a, b))
WRAP(mkdtemp, USE(RELINK, a))
WRAP(mkfifo, USE(RELINK, a))
WRAP_64(mkstemp, USE(RELINK, a))
WRAP_64(mkstemps, USE(RELINK, a))
WRAP_64(mkostemp, USE(RELINK, a))
WRAP_64(mkostemps, USE(RELINK, a))
WRAP(symlink, USE(RELINK, b))
WRAP(symlinkat, AT(RELINK, b, c))
WRAP(link, USE(WRITE, a); USE(RELINK, b))
WRAP(linkat, AT(WRITE, a, b); AT(RELINK, c, d))
WRAP(rename, USE(RELINK, a); USE(RELINK, b))
WRAP(renameat, AT(RELINK, a, b); AT(RELINK, c, d))
WRAP(renameat2, AT(RELINK, a, b); AT(RELINK, c, d))
WRAP(remove, USE(RELINK, a))
WRAP(rmdir, USE(RELINK, a))
WRAP(unlink, USE(RELINK, a))
WRAP(unlinkat, AT(RELINK, a, b))

WRAP_64(creat, USE(WRITE, a))
WRAP_64(truncate, USE(WRITE, a))
WRAP(chmod, USE(WRITE, a))
WRAP(fchmodat, AT(WRITE, a, b))
WRAP(chown, USE(WRITE, a))
WRAP(fchownat, AT(WRITE, a, b))
WRAP(utime, USE(WRITE, a))
WRAP(utimes, USE(WRITE, a))
WRAP(utimensat, AT(d & AT_SYMLINK_NOFOLLOW ? RELINK : WRITE, a, b))

/* A listing gives a link no type, so that the caller asks lstat, which sees through a borrowed entry. */
#define WRAP_LISTING(name)                                            \
  struct dirent64 *wrapped_##name(long) __asm__(#name);               \
  struct dirent64 *wrapped_##name(long folder) {                      \
    static Function real;                                             \
    if (!real) real = next_function(#name);                           \
    struct dirent64 *entry = (void *)real(folder, 0, 0, 0, 0, 0);     \
    if (entry && entry->d_type == DT_LNK) entry->d_type = DT_UNKNOWN; \
    return entry;                                                     \
  }

WRAP_LISTING(readdir)
WRAP_LISTING(readdir64)

/* `ar r` adds to an archive that is there, so one that an earlier build made would keep the code of deleted sources. */
static void remove_old_archive(char **words) {
  const char *program = basename(words[0]), *last_part = strrchr(program, '-');
  struct stat status;
  int adds = 0;
  if (strcmp(last_part ? last_part + 1 : program, "ar")) return;
  while (*++words && !strchr(*words, '.')) adds |= strncmp(*words, "--", 2) && strpbrk(*words, "rq");
  if (adds && *words && status_of(*words, &status, 0) && status.st_mtime == LONG_AGO) unlink(*words);
}

__attribute__((constructor)) static void start(int argument_count, char **words) {
  Dl_info self;
  if (!dladdr(work, &self)) return;
  snprintf(work, MAX_PATH, "%s", self.dli_fname);
  *strrchr(work, '/') = 0;
  strrchr(work, '/')[1] = 0;
  work_length = strlen(work);
  if (argument_count) remove_old_archive(words);
}
