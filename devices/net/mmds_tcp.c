#include "devices/net/mmds_tcp.h"

#include <netinet/tcp.h>
#include <string.h>

#define TIMEOUT_NS (300 * NS_PER_MS)
#define TIMEOUTS_MAX 15
#define DEFAULT_SEGMENT 536

void mmds_conn_open(struct mmds_conn *conn, const struct segment *syn, uint32_t first_sequence)
{
	*conn = (struct mmds_conn){
		.expected = syn->sequence + 1,
		.acknowledged = first_sequence,
		.size_max = min_u64(syn->size_max ?: DEFAULT_SEGMENT, TCP_SEGMENT_MAX),
	};
}

void mmds_conn_free(struct mmds_conn *conn)
{
	buffer_free(&conn->reply);
}

static size_t reply_left(const struct mmds_conn *conn)
{
	return conn->reply.len - conn->reply_at;
}

static size_t receive_window(const struct mmds_conn *conn)
{
	return sizeof(conn->request) - conn->request_len;
}

/* A SYN and a FIN each take a sequence number, before the reply and after it. */
static void take_ack(struct mmds_conn *conn, const struct segment *in)
{
	const uint32_t count = in->ack - conn->acknowledged;

	if (count > conn->sent_max)
		return;
	conn->window = in->window;
	conn->timeouts = 0;
	if (count == 0)
		return;
	conn->acknowledged += count;
	conn->sent_max -= count;
	conn->sent -= min_u64(conn->sent, count);
	conn->deadline = 0;
	if (conn->state == CONN_OPENING)
		conn->state = CONN_OPEN;
	else if (count > reply_left(conn))
		conn->state = CONN_CLOSED;
	else
		conn->reply_at += count;
}

static void take_data(struct mmds_conn *conn, const struct segment *in)
{
	const uint32_t seen = conn->expected - in->sequence;

	conn->ack_pending |= in->len || seen || (in->flags & TH_FIN);
	if (seen > in->len || conn->guest_has_finished)
		return;

	const size_t len = min_u64(in->len - seen, receive_window(conn));
	memcpy(conn->request + conn->request_len, in->data + seen, len);
	conn->request_len += len;
	conn->expected += len;
	if ((in->flags & TH_FIN) && seen + len == in->len) {
		conn->guest_has_finished = true;
		conn->expected++;
	}
}

/* One reply at a time, so a guest that reads none holds only one in memory. */
static void serve(struct mmds_conn *conn, const struct mmds *mmds)
{
	if (conn->state != CONN_OPEN || reply_left(conn))
		return;
	buffer_free(&conn->reply);
	conn->reply_at = 0;

	const int len = mmds_answer(mmds, conn->request, conn->request_len, &conn->reply);
	if (len < 0 || (len == 0 && conn->guest_has_finished)) {
		conn->state = CONN_CLOSING;
		return;
	}
	conn->request_len -= len;
	memmove(conn->request, conn->request + len, conn->request_len);
}

void mmds_conn_receive(struct mmds_conn *conn, const struct mmds *mmds, const struct segment *in)
{
	if (in->flags & TH_RST) {
		if (in->sequence - conn->expected <= receive_window(conn))
			conn->state = CONN_CLOSED;
		return;
	}
	if (!(in->flags & TH_ACK))
		return;
	take_ack(conn, in);
	if (conn->state == CONN_OPEN || conn->state == CONN_CLOSING)
		take_data(conn, in);
	serve(conn, mmds);
}

static void fill_with_reply(const struct mmds_conn *conn, struct segment *out)
{
	/* After a time-out one byte goes into a closed window, to learn whether it has opened. */
	const size_t window = max_u64(conn->window, conn->timeouts != 0);
	const size_t end = min_u64(reply_left(conn), window);

	if (conn->sent < end) {
		out->data = conn->reply.bytes + conn->reply_at + conn->sent;
		out->len = min_u64(end - conn->sent, conn->size_max);
		out->flags |= TH_PUSH;
	}
	if (conn->state == CONN_CLOSING && conn->sent + out->len == reply_left(conn))
		out->flags |= TH_FIN;
}

bool mmds_conn_send(struct mmds_conn *conn, struct segment *out, uint64_t now)
{
	*out = (struct segment){ .sequence = conn->acknowledged + conn->sent,
				 .ack = conn->expected,
				 .window = receive_window(conn),
				 .flags = TH_ACK };
	if (conn->state != CONN_OPENING) {
		fill_with_reply(conn, out);
	} else if (!conn->sent) {
		out->flags |= TH_SYN;
		out->size_max = TCP_SEGMENT_MAX;
	}

	const size_t count = out->len + !!(out->flags & (TH_SYN | TH_FIN));
	const bool must_send = count || conn->ack_pending;

	conn->sent += count;
	conn->sent_max = max_u64(conn->sent_max, conn->sent);
	conn->ack_pending = false;
	if (!conn->deadline && (conn->sent || reply_left(conn)))
		conn->deadline = now + TIMEOUT_NS;
	return must_send;
}

void mmds_conn_time_out(struct mmds_conn *conn)
{
	conn->sent = 0;
	conn->deadline = 0;
	if (++conn->timeouts > TIMEOUTS_MAX)
		conn->state = CONN_CLOSED;
}
