/* Signed URLs for /files, which the SDKs make from a sandbox's access token. */
#pragma once

#include "service/http/request.h"

/* Sets the call's credential. */
must_check int signature_check(struct request *req, struct err *e);
/* With one URL for all sandboxes, only the signature says which is meant. */
struct instance *signature_find_box(const struct request *req, struct err *e);
