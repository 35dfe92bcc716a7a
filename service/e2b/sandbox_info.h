/* Sandboxes in the API's words. */
#pragma once

#include "service/http/request.h"

/* What a client needs to use it. Its tokens are those of the call's key. */
json_t *describe_handle(const struct request *req, struct instance *inst);
json_t *describe_detail(const struct request *req, struct instance *inst);

/* These answer a call. */
must_check int describe_list(struct request *req, struct err *e);
must_check int describe_metrics(struct request *req, struct err *e);
