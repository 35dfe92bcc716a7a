/* What a gateway asks of every node. */
#pragma once

#include "service/call.h"

/* Answers with a page of the tenant's sandboxes. */
call_fn census_list;
/* Has the tenant's running sandboxes hear of a change now, and not within some seconds. */
void census_refresh(const char *tenant);
