/* Supervises a guest's wick-egress: starts it when a call waits, and audits its reports. */
#pragma once

#include "base/timer.h"
#include "sandbox/cgroup/cgroup.h"
#include "sandbox/keeper/network_audit.h"

struct proxy {
	const struct record *record; /* for its "network", its files and the audit trail */
	json_t *headers;	     /* owned, and never stored; or NULL */
	int callers_end;	     /* for the monitor's calls_to */
	struct watch calls, control;
	struct timer back_off; /* while calls are left waiting */
	struct network_audit audit;
	struct timer flush;    /* of the audit's sums */
	int cgroup_parent;     /* borrowed; or -1 */
	struct cgroup *cgroup; /* only while it runs, as systemd removes empty ones */
	pid_t pid;
	int stderr_fd;
};

/* Starts no process yet. Until this is called, a zeroed proxy can only be stopped. */
must_check int proxy_open(struct proxy *proxy, const struct record *record, struct loop *loop,
			  int cgroup_parent, struct err *e);
/* Returns once every connection is in the audit trail. */
void proxy_stop(struct proxy *proxy);
/*
 * Returns once the record's "network" holds for every connection. @headers, unless NULL, replace
 * those that the proxy puts in requests, and a change to them ends every connection.
 */
void proxy_update(struct proxy *proxy, json_t *headers);
/* Hands over a client of a published port, and a connection to the monitor's vsock socket. */
void proxy_add_client(struct proxy *proxy, int client, uint16_t host_port, int vsock);

/* Makes RECORD_CA in @dir, and KEEPER_CERTIFICATES, which has no key. */
must_check int proxy_make_ca(int dir, struct err *e);
