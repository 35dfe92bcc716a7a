/* Seeds for request bodies. They follow the schemas, so a new field is fuzzed at once. */
#pragma once

#include "base/json_fields.h"

/* A valid object that has every field. */
json_t *example_of(const struct schema *schema);
