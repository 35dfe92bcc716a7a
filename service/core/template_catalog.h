/*
 * The tenants' templates and snapshots. Each has builds, which tags name. A build is a snapshot in
 * the store, and is removed when it has no tag. Its row names the snapshot before that is kept.
 */
#pragma once

#include "service/core/lifecycle.h"

#define DEFAULT_TAG "default"
#define BUILD_ID_SIZE sizeof("01234567-0123-0123-0123-0123456789ab")

/* What a sandbox is made from: one of the operator's templates, or a tenant's build. */
struct source {
	char *id, *name;	  /* the latter may be NULL */
	struct pool *pool;	  /* of the operator's template; or NULL */
	struct sandbox *snapshot; /* of the build; or NULL */
	json_t *env;		  /* or NULL */
};

void source_free(struct source *source);
#define scoped_source scoped(source_free) struct source

/* [NAMESPACE/]NAME[:TAG], where NAME may be an id. */
struct reference {
	char *name, *tag; /* the latter is NULL if there is none */
};

void reference_free(struct reference *reference);
#define scoped_reference scoped(reference_free) struct reference
must_check int reference_parse(struct reference *reference, const char *text, struct err *e);
/* @what is "tag", for example. */
must_check int catalog_check_name(const char *name, const char *what, struct err *e);

/* The tenant's own templates come before the operator's. */
must_check int catalog_find(struct service *service, struct source *source, const char *tenant,
			    const char *text, struct err *e);

/* These return rows. */
json_t *catalog_find_template(struct service *service, const char *tenant, const char *name,
			      struct err *e);
json_t *catalog_find_build(struct database *db, json_t *template, const char *tag, struct err *e);

struct new_build {
	const char *tenant, *name, *of_sandbox; /* the last two may be NULL */
	json_t *metadata;			/* has the "tags" that it will get */
	char id[BUILD_ID_SIZE];
};

/* Sets the build's id, and adds its template if that is new. Returns the template's row. */
json_t *catalog_begin_build(struct service *service, struct new_build *build, struct err *e);
/* Fails if the build's template has been deleted. */
must_check int catalog_check_build(struct database *db, const char *id, struct err *e);
/* Keeps @snapshot as the build, and gives it its tags. */
must_check int catalog_end_build(struct service *service, const char *id, struct sandbox *snapshot,
				 json_t *env, struct err *e);
void catalog_fail_build(struct service *service, const char *id, const char *step,
			const struct err *why);
/* Returns an object with the "template", the "tag" and any "name". @name may be NULL. */
json_t *catalog_add_snapshot(struct instance *inst, const char *name, bool keeps_memory,
			     struct err *e);

must_check int catalog_delete(struct service *service, json_t *template, struct err *e);
/* Follows each change of tags. Removes the builds that no tag names, and tells the pools. */
void catalog_collect(struct service *service);
/* Fails the builds that the service's last run left unfinished. */
must_check int catalog_recover(struct service *service, struct err *e);
