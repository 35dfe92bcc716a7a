/* Looks after every instance in the background. */
#pragma once

#include "service/core/instance.h"

must_check int housekeeper_start(struct err *e);

/* Asks an awake guest what it uses, and adds that to its samples. */
void housekeeper_sample(struct instance *inst);
