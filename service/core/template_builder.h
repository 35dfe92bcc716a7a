/* Builds a tenant's template: checks the request, logs the steps, and catalogs the result. */
#pragma once

#include "service/core/template_catalog.h"

bool files_hash_is_valid(const char *hash);

/* Checks @request, and runs the build of @row in the background. */
must_check int template_builder_start(struct service *service, json_t *row, const char *tenant,
				      json_t *request, struct err *e);
