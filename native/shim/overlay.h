// The run's tree lies over /sys and /dev. src/host/sysfs/file-tree.ts writes it, and explains its modes.
#pragma once
#include <alloca.h>
#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/stat.h>

#include "shim.h"

#define MAX_PATH 1024

enum owner {
  HOST,
  // A folder such as /sys/class, which shows the host's entries and the tree's.
  SHARED,
  TREE,
  // A file of /dev/infiniband.
  DEVICE,
};

// Where a program's path leads.
struct place {
  enum owner owner;
  // Of what the tree has there, or 0.
  mode_t mode;
  // What to give to the kernel.
  const char *actual;
  // The path that the program should see, with no links or dots. NULL if the tree has no part in it.
  const char *shown;
  // The root, and then `shown`.
  char in_tree[MAX_PATH];
};

// Returns `actual`. It allocates nothing and keeps errno.
const char *locate(int at, const char *path, bool follows_link, struct place *place);

// For a caller that needs no more than that. The place is left uninitialized, since most paths never touch it.
#define LOCATE(at, path, follows_link) locate(at, path, follows_link, alloca(sizeof(struct place)))

// The rest of a path that begins in the tree's /sys or /dev, or NULL.
const char *below_root(const char *path);

// A descriptor is marked if it was opened at a place that is not the host's. Both keep errno.
void mark(int fd);
bool is_marked(int fd);

static inline bool is_shared_folder(mode_t mode) { return S_ISDIR(mode) && mode & S_ISVTX; }
static inline bool is_live_file(mode_t mode) { return S_ISREG(mode) && mode & S_ISVTX; }

// Has the file brought up to date whenever it is read from its start.
void keep_live(int fd);

// Of the very path, past the overlay, or 0. It keeps errno.
mode_t mode_at(int at, const char *path);

// Whether this is the tree's copy of a shared folder that the host has.
bool is_also_hosts(const char *in_tree, const char *shown);

#define DEFINE(type, name, parameters) \
  EXPORT type name parameters;         \
  type name parameters
