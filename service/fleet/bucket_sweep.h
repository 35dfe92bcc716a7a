/* Removes from the bucket what nothing needs. Any number of sweeps may run beside the nodes. */
#pragma once

#include "service/util.h"

/*
 * Removes nothing unless it has read every reference. Returns how many "chunks", "builds" and
 * "nodes" it has removed. Nothing may upload while a sweep @takes_new objects too.
 */
json_t *sweep_bucket(bool takes_new, struct err *e);
