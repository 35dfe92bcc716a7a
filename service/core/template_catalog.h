/*
 * A tenant's templates and snapshots. Each has builds, which tags name. A build is a snapshot in
 * the store, and goes when it has no tag. Its row names that snapshot before it is kept.
 */
#pragma once

#include "service/core/lifecycle.h"

#define DEFAULT_TAG "default"
#define BUILD_ID_SIZE sizeof("01234567-0123-0123-0123-0123456789ab")

/* What a sandbox is made from. */
struct source {
	char *id, *name;	 /* the latter may be NULL */
	struct sandbox snapshot; /* without a folder for one of the operator's templates */
	json_t *env;		 /* or NULL */
};

#define SOURCE_INIT { .snapshot = SANDBOX_INIT }
void source_free(struct source *source);
#define scoped_source scoped(source_free) struct source

/* [NAMESPACE/]NAME[:TAG], where NAME may be an id. */
struct reference {
	char *name, *tag; /* the latter is NULL if there is none */
};

void reference_free(struct reference *reference);
#define scoped_reference scoped(reference_free) struct reference
must_check int reference_parse(struct reference *reference, const char *text, struct err *e);
must_check int tag_check(const char *tag, struct err *e);

/* The tenant's own come before the operator's. */
must_check int catalog_find(struct source *source, const char *tenant, const char *text,
			    struct err *e);
/* @asked has the CPUs and memory that the source must have, or 0 for any. */
must_check int catalog_clone(const struct source *source, const char *tenant, struct vm_size asked,
			     struct unassigned *unassigned, struct err *e);

/* Returns its row. Fails with 404. */
json_t *catalog_find_template(const char *tenant, const char *name, struct err *e);
/* The row of the build that a tag names. */
json_t *catalog_find_build(json_t *template, const char *tag, struct err *e);
/* Makes the template too if it is new. @name may be NULL. Returns the template's row. */
json_t *catalog_begin_build(const char *tenant, const char *name, const char *of_sandbox,
			    json_t *metadata, char id[BUILD_ID_SIZE], struct err *e);
/* Fails if its template has been deleted. */
must_check int catalog_check_build(const char *id, struct err *e);
/* Keeps @snapshot as the build, and gives it the "tags" of its facts. */
must_check int catalog_end_build(const char *id, struct sandbox *snapshot, json_t *env,
				 struct err *e);
void catalog_fail_build(const char *id, const char *step, const struct err *why);

/* Returns what the API says of it. */
json_t *catalog_add_snapshot(struct instance *inst, const char *name, bool keeps_memory,
			     struct err *e);
json_t *catalog_describe_snapshot(json_t *row);

must_check int catalog_delete(json_t *template, struct err *e);
/* Removes the builds that nothing names. */
void catalog_collect(void);
/* Fails the builds that an earlier run left unfinished. */
must_check int catalog_recover(struct err *e);
