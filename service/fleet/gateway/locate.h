/* Finds the node that has a call's sandbox, and moves the sandbox if that node cannot serve it. */
#pragma once

#include "service/http/request.h"

/* Leaves the relay with the best answer that there is. */
must_check int locate_and_relay(struct request *req, struct err *e);
