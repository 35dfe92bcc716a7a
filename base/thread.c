#include "base/thread.h"

#include <sys/prctl.h>

#define STACK_SIZE (256 * KiB)

static _Thread_local const char *own_name = "main";

int thread_start(pthread_t *thread, void *(*run)(void *), void *argument, struct err *e)
{
	pthread_attr_t attributes;

	pthread_attr_init(&attributes);
	pthread_attr_setstacksize(&attributes, STACK_SIZE);
	int error = pthread_create(thread, &attributes, run, argument);
	pthread_attr_destroy(&attributes);

	errno = error;
	return error ? fail_errno(e, "start a thread") : 0;
}

void thread_set_name(const char *name)
{
	own_name = name;
	prctl(PR_SET_NAME, name);
}

const char *thread_name(void)
{
	return own_name;
}
