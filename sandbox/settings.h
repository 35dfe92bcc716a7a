/*
 * What a sandbox can be asked to be. The table in settings.c gives each setting its flag, its help,
 * its range and its key in libwick's requests and in the stored record. To add a setting, add a
 * member here and a row there. libwick's callers get it once libwick/wick.h, which is a stable ABI,
 * has a member too, and libwick/send_request.c sends that.
 */
#pragma once

#include <jansson.h>

#include "base/cpu_baseline.h"
#include "base/err.h"

#define SANDBOX_CPUS_MAX 32
#define SANDBOX_MEMORY_MIB_MIN 64
#define SANDBOX_MIB_MAX (1024 * 1024)
#define SANDBOX_PROCESSES_MAX 16384
#define SANDBOX_SECONDS_MAX (366 * 24 * 3600)

/* In all of these, NULL and zero stand for the default, and a list ends with NULL. */

/* What is fixed when a guest boots, so that each value of this needs a snapshot of its own. */
struct vm_size {
	uint32_t cpus, memory_mib, disk_mib;
	uint32_t cpu_baseline; /* enum cpu_baseline */
};

struct sandbox_limits {
	uint32_t processes; /* of each command */
	uint32_t io_mib_per_s, iops;
	uint32_t lifetime_s;
	uint32_t audit_bytes; /* of each stream */
};

/* docs/network.md gives the forms of the lists' items. */
struct network_spec {
	char *const *allow, *const *secrets, *const *publish;
	uint32_t max_connections;
	uint64_t bytes_per_s, max_traffic;
};

struct command_defaults {
	char *const *env; /* NAME=VALUE */
	const char *user, *dir;
};

struct mounts_spec {
	char *const *list; /* SOURCE:PATH[:ro] */
	char *const *excludes, *const *includes;
	const char *user; /* owns the files in the guest; NULL for the default user */
};

static inline bool mounts_are_given(const struct mounts_spec *mounts)
{
	return mounts->list && *mounts->list;
}

struct sandbox_spec {
	const char *name, *image, *template;
	char *const *labels; /* KEY=VALUE */
	struct vm_size size;
	struct sandbox_limits limits;
	struct network_spec network;
	struct command_defaults defaults;
	struct mounts_spec mounts;

	/* The rest is the front end's choice, and not its user's. */
	bool is_brief;		  /* starts sooner, saves slower, and its keeper stays our child */
	bool waits_for_admission; /* until it fits the host beside the store's other sandboxes */
	struct workspace *workspace; /* for workspace_upload() after the start; or NULL */
};

enum setting_kind {
	SETTING_SWITCH, /* has no value */
	SETTING_TEXT,	/* const char * */
	SETTING_LIST,	/* char *const * */
	SETTING_PAIRS,	/* a list of KEY=VALUE, in which a key has one value */
	SETTING_COUNT,	/* uint32_t */
	SETTING_BYTES,	/* uint64_t, which a flag may give with K, M, G or T */
	SETTING_CHOICE, /* uint32_t, which is given and stored as one of the names */
};

/* A front end takes settings by the group. */
enum setting_group {
	SETTINGS_NAME = 1 << 0,
	SETTINGS_LABELS = 1 << 1,
	SETTINGS_IMAGE = 1 << 2,
	SETTINGS_TEMPLATE = 1 << 3,
	SETTINGS_SIZE = 1 << 4,
	SETTINGS_LIMITS = 1 << 5,
	SETTINGS_LIFETIME = 1 << 6,
	SETTINGS_DEFAULTS = 1 << 7,
	SETTINGS_RULES = 1 << 8,
	SETTINGS_SECRETS = 1 << 9,
	SETTINGS_PORTS = 1 << 10,
	SETTINGS_CAPS = 1 << 11,
	SETTINGS_MOUNTS = 1 << 12,
	SETTINGS_ALL = (1 << 13) - 1,
};

struct setting {
	const char *flag;
	enum setting_kind kind;
	char letter;
	uint64_t min, max;
	enum setting_group group;
	size_t offset;		  /* in struct sandbox_spec */
	const char *key;	  /* in a request, and for a number in the record */
	const char *stored_key;	  /* if the record's differs */
	const char *const *names; /* by number, of which min to max can be chosen */
	const char *value_name, *help;
};

/* Ends with a zeroed row. */
extern const struct setting sandbox_settings[];

static inline bool setting_is_number(const struct setting *setting)
{
	return setting->kind == SETTING_COUNT || setting->kind == SETTING_BYTES ||
	       setting->kind == SETTING_CHOICE;
}

/* @text is a flag's value. */
must_check int setting_parse_number(const struct setting *setting, const char *text,
				    uint64_t *number, struct err *e);
void setting_set_number(const struct setting *setting, struct sandbox_spec *spec, uint64_t number);
/* Sets a text to the first of @values, or a list to all of them, which the spec borrows. */
void setting_set_strings(const struct setting *setting, struct sandbox_spec *spec,
			 char *const *values);

/* The numbers of these @groups, as members of a stored object. Zero caps and choices are left out.
 */
void settings_store(const struct sandbox_spec *spec, unsigned groups, json_t *object);
void settings_load(struct sandbox_spec *spec, unsigned groups, json_t *object);
