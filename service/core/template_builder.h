/* Builds a tenant's template: runs the steps in a sandbox, and keeps a snapshot of that. */
#pragma once

#include "service/core/template_catalog.h"

#define FILES_HASH_LEN 64
#define BUILD_LINES_PAGE 1000

bool files_hash_is_valid(const char *hash);

/* Checks @request, and goes on in the background. @build is its row. */
must_check int builder_start(json_t *build, const char *tenant, json_t *request, struct err *e);
