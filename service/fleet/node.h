/* `wick serve --node`: a service that answers only the fleet, and keeps in step with the bucket. */
#pragma once

#include "service/http/server.h"

must_check int node_open(struct front *front, struct err *e);
must_check int node_start(struct err *e);
