/* What a worker does for each of libwick's calls. */
#pragma once

#include "libwick/protocol.h"
#include "libwick/worker/request.h"

/* Does the job whose descriptors this process has, and replies. */
void actions_serve(void);
