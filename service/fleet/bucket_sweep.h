/* Removes from the bucket what nothing needs. Any number may run at once, beside the nodes. */
#pragma once

#include "service/util.h"

/*
 * Removes nothing unless it has read every reference. Returns how many "chunks", "builds" and
 * "nodes" went. Nothing may upload if it @takes_new ones.
 */
json_t *sweep_bucket(bool takes_new, struct err *e);
