/*
 * Saves and loads a struct by its field table. Fields are named, as in JSON, so a table may grow
 * and be reordered; but parsing JSON would take a sixth of a restore.
 */
#pragma once

#include "base/json_fields.h"
#include "snapshot/visitor.h"

/* Loading holds each value to its table's limits, and fills a zeroed struct even if it fails. */
void visit_fields(struct visitor *v, const struct schema *schema, void *object);
