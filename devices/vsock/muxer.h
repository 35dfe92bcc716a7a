/* Routes vsock packets to connections, and makes connections for calls from either side. */
#pragma once

#include "base/timer.h"
#include "devices/vsock/connection.h"

#define VSOCK_HOST_CID 2
#define VSOCK_CONNECTIONS_MAX 1023
#define VSOCK_BUCKETS 64

/* A wide window saves exits, but a guest can fill it, so only a few connections get one. */
#define VSOCK_WINDOW (64 * KiB)
#define VSOCK_WIDE_WINDOW (256 * KiB)
#define VSOCK_WIDE_MAX 16

struct vsock_mux {
	/* The guest's connections go over this socket, or to "<path>_<port>", or are refused. */
	int calls;
	char *path;
	uint32_t last_host_port;
	void (*wake)(struct vsock_mux *mux); /* the host's side has something for the guest */

	struct watch listener;
	struct timer timer;
	struct watch dialer; /* on the control loop, whose thread alone may connect() */
	bool running;

	size_t count;
	int fd_ceiling; /* descriptors from here up are left for the API and snapshots */
	struct list all, buckets[VSOCK_BUCKETS];
	struct list to_dial, to_serve; /* the latter take turns, a packet at a time */
	struct ring resets;
};

/* Takes @listen_fd. */
void vsock_mux_init(struct vsock_mux *mux, int listen_fd, const char *path,
		    void (*wake)(struct vsock_mux *mux));
must_check int vsock_mux_attach(struct vsock_mux *mux, struct loop *io_loop,
				struct loop *control_loop, struct err *e);
void vsock_mux_destroy(struct vsock_mux *mux);

/* Host clients wait in the listen backlog while the multiplexer is not running. */
void vsock_mux_set_running(struct vsock_mux *mux, bool running);
/* Ends every connection without telling the guest. */
void vsock_mux_drop_all(struct vsock_mux *mux);

/* False while the guest has too many answers to collect. */
bool vsock_mux_accepts_packets(const struct vsock_mux *mux);
void vsock_mux_from_guest(struct vsock_mux *mux, const struct virtio_vsock_hdr *packet,
			  struct iov_cursor *payload);

bool vsock_mux_has_packet(const struct vsock_mux *mux);
/* As vsock_conn_to_guest(), for whichever connection is next. */
bool vsock_mux_to_guest(struct vsock_mux *mux, struct virtio_vsock_hdr *packet,
			struct iov_cursor *payload);
