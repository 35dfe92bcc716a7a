/* The handlers under /mmds. */
#pragma once

#include "api/handlers.h"

int get_mmds(struct call *call);
int put_mmds(struct call *call);
int patch_mmds(struct call *call);
int put_mmds_config(struct call *call);
