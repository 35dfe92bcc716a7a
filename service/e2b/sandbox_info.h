/* Sandboxes in the API's words. */
#pragma once

#include "service/http/request.h"

/* What a client needs to use it. Its tokens are those of the call's key. */
json_t *describe_handle(const struct call *call, struct box *box);
json_t *describe_detail(const struct call *call, struct box *box);

/* These answer a call. */
must_check int describe_list(struct call *call, struct err *e);
must_check int describe_metrics(struct call *call, struct err *e);
