/* The background threads: they reconcile, sample and hibernate instances, and store usage. */
#pragma once

#include "service/core/instance.h"

must_check int housekeeper_start(struct service *service, struct err *e);
/* Asks a running guest what it uses, and adds the answer to the instance's samples. */
void housekeeper_sample(struct instance *inst);
