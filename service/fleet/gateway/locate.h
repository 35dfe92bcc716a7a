/* Finds the node that has a request's sandbox, and moves the sandbox if that node cannot serve. */
#pragma once

#include "service/http/request.h"

/* Leaves the request's relay with the best response that any node has given. */
must_check int locate_and_relay(struct request *req, struct err *e);
