/* What nodes make sandboxes from, in the bucket: tenants' builds, and the operator's templates. */
#pragma once

#include "service/util.h"

/* Each has a "bundle". */
#define STORED_BUILDS "builds/"
#define STORED_TEMPLATES "templates/"

must_check int shelf_push_build(const struct record *snapshot, const char *tenant, struct err *e);
/* Opens our copy, and first fetches it if there is none. */
must_check int shelf_open_build(struct sandbox *snapshot, const char *id, struct err *e);

/* In place of any of that name, once it is whole. */
must_check int template_store_push(const char *name, struct err *e);
/* Makes the store's template the bucket's, if that has one. */
must_check int shelf_pull_template(const char *name, struct err *e);
