/* The one place where error codes become HTTP statuses and Connect codes, and back. */
#pragma once

#include "service/util.h"

#define STATUS_CALLER_GONE 499

int http_status_of(const struct err *e);
/* For the failure that another server has answered with. */
enum err_code err_code_of_status(json_int_t status);
/* Returns the Connect protocol's code, and gives the status of a unary call that fails with it. */
const char *connect_code_of(const struct err *e, int *status);
