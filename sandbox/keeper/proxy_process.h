/* Supervises a guest's wick-egress: starts it when a call waits, and audits its reports. */
#pragma once

#include "base/timer.h"
#include "sandbox/keeper/network_audit.h"

struct proxy {
	const struct record *record; /* for its "network", its files and the audit trail */
	int env;		     /* owned; or -1 */
	json_t *headers;	     /* owned, and never stored; or NULL */
	int callers_end;	     /* for the monitor's calls_to */
	struct watch calls, control;
	struct timer back_off; /* after a failure */
	struct network_audit audit;
	struct timer flush; /* of the audit's sums */
	pid_t pid;
	int stderr_fd;
};

#define PROXY_INIT              \
	{ .env = -1,            \
	  .callers_end = -1,    \
	  .calls.fd = -1,       \
	  .control.fd = -1,     \
	  .stderr_fd = -1,      \
	  .flush.watch.fd = -1, \
	  .back_off.watch.fd = -1 }

must_check int proxy_open(struct proxy *proxy, struct err *e);
must_check int proxy_watch(struct proxy *proxy, struct loop *loop, struct err *e);
/* Returns once every connection is in the audit trail. */
void proxy_stop(struct proxy *proxy);

/*
 * Returns once the record's "network" holds for every connection. @headers, unless NULL, replace
 * those that it puts in requests, and a change to them ends every connection.
 */
void proxy_update(struct proxy *proxy, json_t *headers);
/* Calls wait for the next update, or for some seconds. */
void proxy_hold(struct proxy *proxy);
/* Hands it a client of a published port, and a connection to the monitor's vsock socket. */
void proxy_admit(struct proxy *proxy, int client, uint16_t host_port, int vsock);

/* Makes RECORD_CA in @dir, and KEEPER_CERTIFICATES, which has no key. */
must_check int proxy_make_ca(int dir, struct err *e);
