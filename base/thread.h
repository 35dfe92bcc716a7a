/* Starts and names threads. */
#pragma once

#include <pthread.h>

#include "base/err.h"

must_check int thread_start(pthread_t *thread, void *(*run)(void *), void *argument, struct err *e);

/* Names the calling thread, for ps and for the log. @name must outlive it. */
void thread_set_name(const char *name);
const char *thread_name(void);
