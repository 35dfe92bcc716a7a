/* Samples what a guest uses, and tells from that whether it is idle. */
#pragma once

#include "service/core/instance.h"

/* Asks a running guest what it uses, and adds the answer to the instance's samples. */
void activity_sample(struct instance *inst);
/* A guest that cannot say that it has no timer stays awake. */
void activity_hibernate_if_idle(struct instance *inst);
