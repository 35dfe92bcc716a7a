/*
 * Images and templates, which sandboxes start from. A template is an image that commands have
 * prepared, saved with its memory.
 */
#pragma once

#include "sandbox/sandbox.h"

#define BASE_NAME_MAX 255
#define IMAGE_SIZE_MAX_MIB (128 * 1024)
#define TEMPLATE_TIMEOUT_S 3600
#define TEMPLATE_START_LOG "/tmp/wick-start.log"
/* These come with Wick, and are built from Debian's packages on first use. */
#define TEMPLATE_BASE "base"
#define TEMPLATE_INTERPRETER "code-interpreter-v1"

/* A sandbox's base is the image or template that it starts from. */
enum base_kind { BASE_IMAGE, BASE_TEMPLATE };

/* Returns an array, by name, of descriptions with "name" and "bytes". A damaged one has "error". */
json_t *base_list(enum base_kind kind, struct err *e);
/* These fail with ERR_NOT_FOUND. A removed base's disk lives on for those that use it. */
must_check int base_check_exists(enum base_kind kind, const char *name, struct err *e);
must_check int base_remove(enum base_kind kind, const char *name, struct err *e);
/* The store's folder for this kind. */
const char *base_store_dir(enum base_kind kind);
/* Keeps a folder that has a base's files, in place of any base of that name. */
must_check int base_commit(struct staging *staging, enum base_kind kind, const char *name,
			   struct err *e);
/* Returns a template's folder, whose files stay while it is open. @size may be NULL. */
int template_open(const char *name, struct vm_size *size, struct err *e);

/* Replaces any image of that name. Progress shows if standard error is a terminal. */
must_check int image_import(const char *source, const char *name, uint64_t size_max_mib,
			    struct err *e);
/* Imports the name from a registry, unless the store has it. */
must_check int image_pull(const char *name, struct err *e);

/* The shell commands that prepare a template. The store keeps them, to build other sizes. */
struct recipe {
	char *const *setup; /* ends with NULL */
	const char *start, *ready;
	uint32_t timeout_s; /* of each command, or 0 */
};

/*
 * Replaces any template of the name in @spec, once the new one is whole. It takes the image, size
 * and defaults from @spec, whose network holds for the build alone. @progress may be NULL.
 */
must_check int template_build(const struct sandbox_spec *spec, const struct recipe *recipe,
			      const struct progress *progress, struct err *e);

bool template_is_built_in(const char *name);
/*
 * Builds a built-in template if the store lacks it, or has it from another release or in another
 * @size, which may be NULL for any. A template that the user has built under that name stays.
 * @announce is called before such a build, which takes minutes.
 */
must_check int template_provide_built_in(const char *name, const struct vm_size *size,
					 void (*announce)(const char *name),
					 const struct progress *progress, struct err *e);

/* A builder runs the steps of a template in a sandbox. template_build() uses one too. */
struct builder;

struct build_options {
	/* Runs each command as E2B's clients would: as a job, in a login shell, and audited. */
	bool is_login;
	char *const *labels;
	uint32_t timeout_s; /* of each command, or 0. It gives ERR_TIMED_OUT */
	int output_fd;	    /* or -1, for on_output() if there is one */
	void (*on_output)(void *context, const void *bytes, size_t len);
	/* Called every few seconds, and ends the build if it fails; or NULL. */
	int (*check)(void *context, struct err *e);
	void *context;
};

/* As in a Dockerfile. */
struct build_step {
	enum step_kind { STEP_RUN, STEP_COPY, STEP_ENV, STEP_USER, STEP_WORKDIR } kind;
	const char *subject; /* the script, source, variable, user or folder */
	const char *value;   /* the destination, or the value, which may name earlier variables */
	const char *user;    /* who runs the script, or owns the copy; NULL for the present one */
	const char *mode;    /* of the copy; or NULL */
	int archive;	     /* a tar file that has the source */
};

/* The sandbox must run, and stay open. */
struct builder *builder_open(struct sandbox *sandbox, const struct build_options *options);
void builder_close(struct builder **builder);
/* A command that the guest has killed for lack of memory gives ERR_GUEST with ENOMEM. */
must_check int builder_run(struct builder *builder, const struct build_step *step, struct err *e);
/* Runs the sandbox's start command, if any, and waits until that is ready. */
must_check int builder_start_services(struct builder *builder, struct err *e);
/* Makes "user", with sudo, the default, as in the built-in templates. */
must_check int builder_add_default_user(struct builder *builder, struct err *e);
/*
 * Runs @start and waits for @ready, which replace the sandbox's own unless both are NULL. Then
 * removes the sandbox, and returns a snapshot of it with a working set, which is yet to be kept.
 */
struct sandbox *builder_finish(struct builder *builder, const char *name, const char *start,
			       const char *ready, struct err *e);
