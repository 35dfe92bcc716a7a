/*
 * Uploads and fetches a folder of the store as chunks. The bundle itself is a small object that
 * names them, so nothing of an upload can be seen until a document holds its bundle.
 */
#pragma once

#include "service/util.h"

#define OWNERSHIP_FILE "deed" /* in a sandbox's folder; never uploaded */

/*
 * Nothing may write to @dir meanwhile; nor ever again if it @is_frozen. @tenant is NULL for an
 * operator's template.
 */
json_t *bundle_upload(int dir, const char *tenant, bool is_frozen, struct err *e);
/* Fills an empty folder, and syncs the files. */
must_check int bundle_fetch(json_t *bundle, int dir, struct err *e);
/* Adds to the set @names what follows CHUNKS in the key of each chunk that the bundle needs. */
must_check int bundle_add_chunk_names(json_t *bundle, json_t *names, struct err *e);
