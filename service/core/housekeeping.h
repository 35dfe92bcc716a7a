/* The background threads: they reconcile, sample and hibernate instances, and store usage. */
#pragma once

#include "service/core/instance.h"

must_check int housekeeper_start(struct service *service, struct err *e);
