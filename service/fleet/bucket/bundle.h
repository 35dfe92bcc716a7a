/*
 * A folder of the store, as chunks. The bundle itself is a small object that names them, so nothing
 * can be seen of an upload until a document holds that.
 */
#pragma once

#include "service/util.h"

/*
 * Nothing may write to @dir meanwhile; nor ever again if it @is_frozen. @tenant is NULL for an
 * operator's template.
 */
json_t *bundle_upload(int dir, const char *tenant, bool is_frozen, struct err *e);
/* Fills an empty folder, and syncs the files. */
must_check int bundle_fetch(json_t *bundle, int dir, struct err *e);
/* Makes the chunk_name() of each that it needs a key of @names. */
must_check int bundle_add_chunk_names(json_t *bundle, json_t *names, struct err *e);
