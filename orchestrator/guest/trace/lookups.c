// Preloaded into every program of a build. It appends to the file LOG each path that the program asks libc about,
// ended by a zero byte. The answers are not needed, since the tree cannot change. A program whose environment has
// LOOKUPS_LOG appends to that file instead.
//
// It includes no header that declares what it replaces. On x86-64 and arm64 Linux all of those functions take their
// arguments in the same six registers, so one signature passes any of them on.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <linux/fcntl.h>
#include <linux/limits.h>
#include <stdio.h>
#include <string.h>
#include <sys/syscall.h>

long syscall(long number, ...);
char* getenv(const char* name);
typedef long Function(long, long, long, long, long, long);

static void note(int folder, const char* name) {
  if (!name || !*name) return;
  if (!strncmp(name, "/usr/", 5) || !strncmp(name, "/opt/", 5)) return;  // Most are in the image, which is in the key.
  const char* file = getenv("LOOKUPS_LOG");
  if (!file) file = LOG;
  const int kept = errno;
  char path[2 * PATH_MAX + 2];
  long length = 0;
  if (*name != '/') {
    char link[32] = "/proc/self/cwd";
    if (folder != AT_FDCWD) snprintf(link, sizeof link, "/proc/self/fd/%d", folder);
    length = syscall(SYS_readlinkat, AT_FDCWD, link, path, PATH_MAX);
    if (length > 0) path[length++] = '/';
  }
  if (length >= 0) {
    const size_t size = strnlen(name, PATH_MAX);
    memcpy(path + length, name, size);
    path[length + size] = 0;
    // Opened each time: a program may close any descriptor, or count on getting the next one.
    const long log = syscall(SYS_openat, AT_FDCWD, file, O_WRONLY | O_APPEND | O_CLOEXEC);
    if (log < 0 || syscall(SYS_write, log, path, length + size + 1) != (long)(length + size + 1))
      syscall(SYS_unlinkat, AT_FDCWD, file, 0);  // No list is better than one with a gap.
    if (log >= 0) syscall(SYS_close, log);
  }
  errno = kept;
}

// Programs built for an older libc call functions that are now found only by their version.
static Function* original(const char* name) {
  void* found = dlsym(RTLD_NEXT, name);
  const char* versions[] = {"GLIBC_2.2.5", "GLIBC_2.4", "GLIBC_2.17"};
  for (int i = 0; !found && i < 3; i++) found = dlvsym(RTLD_NEXT, name, versions[i]);
  return (Function*)found;
}

// It is looked up at load, since a child between fork and exec must not, or earlier if a constructor calls it.
#define WRAP(name, folder, path)                                                  \
  static Function* real_##name;                                                   \
  __attribute__((constructor)) static void find_##name(void) {                    \
    if (!real_##name) real_##name = original(#name);                              \
  }                                                                               \
  long our_##name(long a, long b, long c, long d, long e, long f) __asm__(#name); \
  long our_##name(long a, long b, long c, long d, long e, long f) {               \
    find_##name();                                                                \
    note(folder, (const char*)path);                                              \
    return real_##name(a, b, c, d, e, f);                                         \
  }
#define FIRST(name) WRAP(name, AT_FDCWD, a)
#define SECOND(name) WRAP(name, AT_FDCWD, b)
#define AT(name) WRAP(name, a, b)
#define SECOND_AT(name) WRAP(name, b, c)
#define AND_64(kind, name) kind(name) kind(name##64)

AND_64(FIRST, open) FIRST(__open_2) FIRST(__open64_2) AND_64(FIRST, fopen) AND_64(FIRST, freopen)
AND_64(AT, openat) AT(__openat_2) AT(__openat64_2)
AND_64(FIRST, stat) AND_64(FIRST, lstat) AND_64(AT, fstatat) AT(statx)
AND_64(SECOND, __xstat) AND_64(SECOND, __lxstat) AND_64(SECOND_AT, __fxstatat)
FIRST(access) FIRST(eaccess) FIRST(euidaccess) AT(faccessat)
FIRST(readlink) FIRST(__readlink_chk) AT(readlinkat) AT(__readlinkat_chk)
FIRST(realpath) FIRST(__realpath_chk) FIRST(canonicalize_file_name)
FIRST(opendir) AND_64(FIRST, scandir) AND_64(FIRST, glob) AND_64(FIRST, nftw) FIRST(chdir)
FIRST(execv) FIRST(execve) FIRST(execvp) FIRST(execvpe) SECOND(posix_spawn) SECOND(posix_spawnp)
