/*
 * The server's end of one TCP connection to the metadata service (RFC 9293). The link is a
 * virtqueue, which neither reorders nor congests, so segments are taken only in order, and after a
 * time-out everything unacknowledged goes again.
 */
#pragma once

#include "devices/net/mmds.h"

#define TCP_SEGMENT_MAX 1460

struct segment {
	uint32_t sequence, ack;
	uint16_t window;
	uint16_t size_max; /* the option of a SYN, or 0 */
	uint8_t flags;	   /* TH_SYN and so on */
	const uint8_t *data;
	size_t len;
};

struct mmds_conn {
	enum { CONN_OPENING, CONN_OPEN, CONN_CLOSING, CONN_CLOSED } state;

	uint32_t expected; /* the guest's next sequence number */
	bool guest_has_finished, ack_pending;
	size_t request_len;
	char request[MMDS_REQUEST_MAX];

	uint32_t acknowledged;	 /* our first sequence number that the guest has not had */
	uint32_t sent, sent_max; /* how far past it we are, and ever were */
	uint16_t window, size_max;
	struct buffer reply;
	size_t reply_at; /* the byte that @acknowledged stands for */

	uint64_t deadline; /* 0 unless the guest owes us an acknowledgement or room */
	unsigned timeouts;
};

void mmds_conn_open(struct mmds_conn *conn, const struct segment *syn, uint32_t first_sequence);
void mmds_conn_free(struct mmds_conn *conn);

void mmds_conn_receive(struct mmds_conn *conn, const struct mmds *mmds, const struct segment *in);
/* Returns whether there is a segment to send. Its data lasts until the next receive. */
bool mmds_conn_send(struct mmds_conn *conn, struct segment *out, uint64_t now);
/* Call once the deadline has passed. */
void mmds_conn_time_out(struct mmds_conn *conn);
