/* Sandboxes in the API's words. */
#pragma once

#include "service/call.h"

/* What a client needs to use it. */
json_t *describe_handle(struct box *box);
json_t *describe_detail(struct box *box);

/* These answer a call. */
must_check int describe_list(struct call *call, struct err *e);
must_check int describe_metrics(struct call *call, struct err *e);
