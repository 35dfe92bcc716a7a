/* A sandbox's life cycle, as its clients see it. Close a sandbox whatever the result. */
#pragma once

#include "sandbox/image/snapshot.h"
#include "sandbox/keeper/client.h"
#include "sandbox/network/config.h"
#include "sandbox/store/workspace_cache.h"

#define SANDBOX_CPUS_MAX 32
#define SANDBOX_MEMORY_MIB_MIN 64
#define SANDBOX_MIB_MAX (1024 * 1024)
#define SANDBOX_PROCESSES_MAX 16384
#define SANDBOX_CONNECTIONS_MAX 512 /* with 256 commands, within the monitor's limit */
#define SANDBOX_SECONDS_MAX (366 * 24 * 3600)

struct sandbox {
	struct record record;
	int lease;	 /* of one that we made; closing it ends the sandbox unless it is kept */
	int place;	 /* from admission_await() */
	struct err note; /* why it was booted and not restored; or an empty text */
};

#define SANDBOX_INIT { .record = RECORD_INIT, .lease = -1, .place = -1 }

void sandbox_close(struct sandbox *sandbox);
#define scoped_sandbox scoped(sandbox_close) struct sandbox

/* NULL and zero stand for the defaults. */
struct sandbox_spec {
	const char *name, *image, *template;
	struct vm_size size;
	struct sandbox_limits limits;
	struct network_spec network;
	struct command_spec defaults; /* its variables, user and folder */
	char *const *labels;
	json_t *workspace; /* workspace_describe(), if it is to be remembered */
	bool is_brief;	   /* so it is not likely to be saved */
	bool waits_for_admission;
	struct workspace_cache
		*workspace_cache; /* is discarded unless the sandbox is a clone of it */
};

/* The guest runs on return, and has not been greeted. */
must_check int sandbox_create(struct sandbox *sandbox, const struct sandbox_spec *spec,
			      const struct progress *progress, struct err *e);
must_check int sandbox_open(struct sandbox *sandbox, const char *id, struct err *e);

/* These two do nothing to a sandbox that is so already. */
must_check int sandbox_pause(struct sandbox *sandbox, struct err *e);
must_check int sandbox_resume(struct sandbox *sandbox, struct err *e);

/* One that does not run then boots from its disk, with any CPUs and memory that @size gives. */
must_check int sandbox_drop_memory(struct sandbox *sandbox, struct vm_size size, struct err *e);
/* The same, even if that loses files which the guest had not synced. */
must_check int sandbox_force_boot(struct sandbox *sandbox, struct err *e);

/* These hold on return, or for a paused sandbox from its resume on. network.h has their forms. */
must_check int sandbox_allow(struct sandbox *sandbox, const struct network_spec *spec,
			     struct err *e);
/*
 * The same if @unwanted is NULL, and otherwise as network_edit(). @lost, unless NULL, gets the list
 * of the rules that are gone.
 */
must_check int sandbox_change_rules(struct sandbox *sandbox, const struct network_spec *spec,
				    char *const *unwanted, json_t **lost, struct err *e);
must_check int sandbox_publish(struct sandbox *sandbox, char *const *strings, struct err *e);
must_check int sandbox_unpublish(struct sandbox *sandbox, char *const *strings, struct err *e);
/* Sets each member of @changes, and the proxy's @headers (egress/secrets.h), which may be NULL. */
must_check int sandbox_change_network(struct sandbox *sandbox, json_t *changes, json_t *headers,
				      struct err *e);
/* Texts of the form ADDRESS:HOST_PORT:GUEST_PORT. */
json_t *sandbox_published(const struct sandbox *sandbox);

struct copy_spec {
	const char *name;
	char *const *labels; /* which add to the source's */
	bool is_snapshot;
	const struct sandbox_limits *limits; /* in place of the source's; or NULL */
};

/* The source may be in any state, and stays in it. The copy has its rules, and no published port.
 */
must_check int sandbox_copy(struct sandbox *copy, struct sandbox *source,
			    const struct copy_spec *spec, struct err *e);

must_check int sandbox_keep(struct sandbox *sandbox, struct err *e);
/* Its processes are gone on return. */
must_check int sandbox_remove(struct sandbox *sandbox, struct err *e);
/* The same for a kept one, even if its description cannot be read. */
must_check int sandbox_remove_by_id(const char *id, struct err *e);
