/* The handlers under /balloon. */
#pragma once

#include "api/handlers.h"

extern const struct schema balloon_amount_schema, balloon_interval_schema, hinting_start_schema;

int get_balloon(struct call *call);
int put_balloon(struct call *call);
int patch_balloon(struct call *call);
int get_balloon_statistics(struct call *call);
int patch_balloon_statistics(struct call *call);
int get_hinting_status(struct call *call);
int patch_hinting_start(struct call *call);
int patch_hinting_stop(struct call *call);
