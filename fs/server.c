#include "fs/server.h"

#include "fs/changes.h"
#include "fs/connection.h"
#include "fs/descriptors.h"
#include "fs/guard.h"
#include "fs/locks.h"
#include "fs/prefetch.h"
#include "fs/quota.h"
#include "fs/replay.h"
#include "fs/retries.h"
#include "fs/sources.h"
#include "fs/state.h"

struct server server;

int server_open(struct err *e)
{
	if (loop_init(&server.loop, e) < 0 || nodes_open(e) < 0 || quotas_open(e) < 0 ||
	    changes_open(e) < 0 || locks_open(e) < 0 || prefetch_open(e) < 0)
		return -1;
	descriptors_open();
	sources_open();
	state_restore();
	return connection_open(e);
}

void server_close(void)
{
	connection_close();
	prefetch_close();
	locks_close();
	changes_close();
	replay_close();
	retries_clear();
	descriptors_close();
	quotas_close();
	guard_close();
	sources_close();
	nodes_close();
	loop_destroy(&server.loop);
}
