// The variables that make a process part of a run. They are read once, and put back for every program that it starts.
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <unistd.h>

#include "shim.h"

#define SHIM_FILE "libverbwire-shim.so"
#define PRELOAD "LD_PRELOAD="
#define SANITIZER "ASAN_OPTIONS="
// AddressSanitizer refuses to start behind a preloaded library.
#define ANY_LINK_ORDER "verify_asan_link_order=0"
// A nested `verbwire run` gives its process id in this, to have the environment of its own children left alone.
#define HANDOVER "VERBWIRE_HANDOVER="

static const char *const names[SETTINGS] = {"VERBWIRE_SOCKET=", "VERBWIRE_ROOT=", "VERBWIRE_RUN=", "VERBWIRE_LAUNCHER="};
// Copies, since programs overwrite their environment to change their title.
static char entries[SETTINGS][1024];
static char own_path[PATH_MAX], copy_path[sizeof *entries + sizeof SHIM_FILE];

static const char *value_in(const char *entry, const char *name) {
  return strncmp(entry, name, strlen(name)) == 0 ? entry + strlen(name) : NULL;
}

// The loader takes the last of two with one name.
static const char *find(char *const *environment, const char *name) {
  const char *value = NULL;
  for (; environment && *environment; environment++) value = value_in(*environment, name) ?: value;
  return value;
}

const char *setting(enum setting which) { return entries[which] + strlen(names[which]); }

__attribute__((constructor(101))) static void read_settings(void) {
  for (int which = 0; which < SETTINGS; which++)
    snprintf(entries[which], sizeof *entries, "%s%s", names[which], find(environ, names[which]) ?: "");
  Dl_info self;
  if (dladdr(entries, &self)) strncpy(own_path, self.dli_fname, sizeof own_path - 1);
  stpcpy(stpcpy(copy_path, setting(ROOT)), "/" SHIM_FILE);
  // SIGKILL is the one signal that the launcher cannot pass on.
  if (*setting(LAUNCHER) && atoi(setting(LAUNCHER)) == getppid()) prctl(PR_SET_PDEATHSIG, SIGKILL, 0, 0, 0);
}

// Another user may be unable to read the package, so the daemon keeps a copy beside the device's files.
const char *readable_shim(void) {
  if (access(own_path, R_OK) == 0) return own_path;
  return !strpbrk(copy_path, " :") && access(copy_path, R_OK | X_OK) == 0 ? copy_path : NULL;
}

bool is_left_alone(char *const *environment) {
  const char *launcher = find(environment, HANDOVER);
  return !*setting(RUN) || (launcher && (atoi(launcher) == getppid() || atoi(launcher) == getpid()));
}

// The program's own libraries stay in front. Any other copy of the shim is another run's.
static void write_preload(char *out, const char *given, const char *shim) {
  out = stpcpy(out, PRELOAD);
  const char *const start = out;
  for (size_t length, tail = strlen(SHIM_FILE); *(given += strspn(given, " :")); given += length) {
    length = strcspn(given, " :");
    if (length >= tail && memcmp(given + length - tail, SHIM_FILE, tail) == 0) continue;
    out = stpcpy(mempcpy(out, given, length), ":");
  }
  strcpy(!shim && out > start ? out - 1 : out, shim ?: "");
}

static bool is_replaced(const char *entry) {
  for (int which = 0; which < SETTINGS; which++)
    if (value_in(entry, names[which])) return true;
  return value_in(entry, PRELOAD) || value_in(entry, SANITIZER);
}

int with_environment(char *const *given, const char *shim, environment_user *use, void *argument) {
  size_t count = 0, kept = 0;
  while (given && given[count]) count++;
  const char *libraries = find(given, PRELOAD) ?: "", *options = find(given, SANITIZER) ?: "";
  char *environment[count + SETTINGS + 3];
  char preload[sizeof PRELOAD + strlen(libraries) + 1 + strlen(shim ?: "")];
  char sanitizer[sizeof(SANITIZER ANY_LINK_ORDER ":") + strlen(options)];
  bool is_ours = !is_left_alone(given);
  for (size_t i = 0; i < count; i++)
    if (!value_in(given[i], HANDOVER) && !(is_ours && is_replaced(given[i]))) environment[kept++] = given[i];
  if (is_ours) {
    write_preload(environment[kept++] = preload, libraries, shim);
    const char *added = strstr(options, ANY_LINK_ORDER) ? "" : *options ? ANY_LINK_ORDER ":" : ANY_LINK_ORDER;
    stpcpy(stpcpy(stpcpy(environment[kept++] = sanitizer, SANITIZER), added), options);
    for (int which = 0; which < SETTINGS; which++) environment[kept++] = entries[which];
  }
  environment[kept] = NULL;
  return use(environment, argument);
}

static void write_quoted(FILE *out, const char *text) {
  fputs(" '", out);
  for (; *text; text++) *text == '\'' ? fputs("'\\''", out) : fputc(*text, out);
  fputc('\'', out);
}

// Writes a command that sets what differs from this process's environment. Returns how many variables that is.
static int write_exports(char *const *environment, void *out) {
  int count = 0;
  for (; *environment; environment++) {
    char *const *own = environ;
    if (!is_replaced(*environment)) continue;
    while (own && *own && strcmp(*own, *environment)) own++;
    if (own && *own) continue;
    if (count++ == 0) fputs("export", out);
    write_quoted(out, *environment);
  }
  return count;
}

// `system` and `popen` start their shell within libc, with `environ`, which other threads may be reading. So that shell
// is told to set the variables and to start another. Returns NULL if the command can stay, or one to be freed.
static char *command_within_run(const char *command) {
  char *text = NULL;
  size_t size;
  FILE *out = command && !is_left_alone(environ) ? open_memstream(&text, &size) : NULL;
  if (!out) return NULL;
  bool differs = with_environment(environ, readable_shim(), write_exports, out) > 0;
  fputs("; exec /bin/sh -c --", out);
  write_quoted(out, command);
  fputs(" sh", out);
  if (fclose(out) == 0 && differs) return text;
  free(text);
  return NULL;
}

EXPORT int system(const char *command) {
  char *changed = command_within_run(command);
  int status = NEXT(system)(changed ?: command);
  free(changed);
  return status;
}

EXPORT FILE *popen(const char *command, const char *mode) {
  char *changed = command_within_run(command);
  FILE *stream = NEXT(popen)(changed ?: command, mode);
  free(changed);
  return stream;
}
