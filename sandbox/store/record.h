/*
 * What is stored of a sandbox: a folder, and in it a description that names the files which belong
 * together. A change makes new files and then replaces the description, so the others are garbage.
 * Files that no longer change are shared by hard links. docs/formats.md describes it.
 */
#pragma once

#include <sys/stat.h>

#include "base/file.h"
#include "sandbox/sandbox.h"
#include "sandbox/store/files.h"

#define VM_LAYERS_MAX 32  /* the monitor's limit */
#define VM_MEMORIES_MAX 8 /* a load reads the short runs of every diff */

#define RECORD_NEEDS_MEMORY "needs_memory"
#define RECORD_IS_UNSYNCED "is_unsynced" /* the guest's sync before the save did not finish */

#define RECORD_DESCRIPTION "sandbox.json"
#define RECORD_DISK "disk"
#define RECORD_WORKING_SET "working-set"	       /* of the snapshot that it was cloned from */
#define RECORD_CA "authority"			       /* likewise, and shared with its forks */
#define RECORD_WORKSPACE "workspace"		       /* its baseline */
#define RECORD_UNSYNCED_WORKSPACE "workspace-unsynced" /* a run's, until it is paused */
#define RECORD_BLOBS "blobs."		 /* begins the names of the baseline's blobs */
#define RECORD_REVIEW "review"		 /* an archive, and its sync's number */
#define RECORD_FETCHED "fetched"	 /* all its changes wait for review, until it is resumed */
#define RECORD_UNDONE "undone"		 /* a write-back to its folder has been undone */
#define RECORD_UNSAVED_WORK "unreturned" /* a run whose changes have not come back */
#define RECORD_RECOVERED "recovered"	 /* one whose workspace has been copied out instead */
#define RECORD_USAGE_COUNTERS "ledger"
#define RECORD_LAYER "layer"
#define RECORD_STATE "state"
#define RECORD_MEMORY "memory"
#define RECORD_MOUNTS "mounts" /* what the file server knew when the newest memory was saved */

enum record_state { RECORD_RUNNING, RECORD_PAUSED, RECORD_SNAPSHOT };

/* The files are KIND.NUMBER, oldest first. */
struct chain {
	uint32_t numbers[VM_LAYERS_MAX];
	size_t count;
};

struct record {
	int dir;      /* held */
	json_t *json; /* for "from", "created", "labels", "settings", "network" and "ending" */
	char id[SANDBOX_ID_MAX + 1];
	uint64_t identity; /* never reused; the number of its staging folder */
	struct vm_size size;
	struct sandbox_limits limits;

	enum record_state state; /* RECORD_RUNNING: the disk has moved on from the memory */
	struct chain layers, memories;
	uint32_t next_number;
	uint64_t checksum; /* record_checksum(), when the memory was saved */
};

#define RECORD_INIT { .dir = -1 }

void record_close(struct record *record);
#define scoped_record scoped(record_close) struct record

/* Borrows the folder, and shares the JSON until record_load() gives the copy its own. */
struct record record_copy(const struct record *record);
void record_copy_free(struct record *copy);
#define scoped_record_copy scoped(record_copy_free) struct record

/* Reads the folder's description, afresh. */
must_check int record_load(struct record *record, struct err *e);
must_check int record_save(const struct record *record, enum durability durability, struct err *e);
/* The description, as it is stored. */
json_t *record_print(const struct record *record);

/* These three fail with ERR_CORRUPT if a file is missing. */
int record_open(const struct record *record, const char *kind, uint32_t number, int flags,
		struct err *e);
must_check int record_check_memory_files(const struct record *record, struct err *e);
must_check int record_link_file(int from_dir, const char *from_name, int dir, const char *name,
				struct err *e);
/* Identifies the newest state file and top layer. Another save, or a write, changes it. */
uint64_t record_checksum(const struct record *record);

/* Level 0 is the disk's lowest layer. The result is zeroed if the layer is missing. */
struct stat record_stat_layer(const struct record *record, size_t level);
struct stat record_stat_top(const struct record *record);
/* Whether the guest's writes wait, since the store's disk is full or down to its reserve. */
bool record_waits_for_space(const struct record *record);

/* A monitor outlives its killed keeper by a moment. This waits for it, and syncs the top layer. */
void record_await_last_write(const struct record *record);

/* Gives an empty folder links to the files, and the description. */
must_check int record_link_files(const struct record *record, int dir, struct err *e);
/* The same for the blobs alone, to any folder. */
must_check int record_link_blobs(const struct record *record, int dir, struct err *e);
/* Removes the numbered files that the description does not name. */
void record_remove_strays(const struct record *record);

/* Makes an empty file in the folder. Sets errno on failure. */
int record_set_flag(const struct record *record, const char *name);
bool record_has_flag(const struct record *record, const char *name);

/* Returns a copy of the @inherited labels, or of none, with each KEY=VALUE of @pairs set. */
json_t *labels_make(json_t *inherited, char *const *pairs, struct err *e);
bool labels_include(json_t *labels, json_t *wanted);
