/* What a worker does for each of libwick's calls. */
#pragma once

#include "keeper/request.h"
#include "libwick/protocol.h"

/* Does the job whose descriptors this process has, and replies. */
void actions_serve(void);
