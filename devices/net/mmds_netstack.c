#include "devices/net/mmds_netstack.h"

#include <arpa/inet.h>
#include <netinet/if_ether.h>
#include <netinet/ip.h>
#include <netinet/tcp.h>
#include <string.h>

#include "base/fd.h"
#include "base/metrics.h"
#include "base/timer.h"
#include "devices/net/mmds_tcp.h"

#define HTTP_PORT 80
#define CONNECTIONS_MAX 30
#define RESETS_MAX 32
#define HEADER_MAX 60 /* of IP or TCP, with options */

static const uint8_t own_mac[ETH_ALEN] = { 0x06, 0x01, 0x23, 0x45, 0x67, 0x01 };

/* In network order. */
struct peer {
	uint8_t mac[ETH_ALEN];
	uint32_t address;
	uint16_t port, own_port;
};

struct client {
	struct peer peer;
	uint64_t last_active; /* by the stack's count of segments */
	struct mmds_conn conn;
};

struct mmds_netstack {
	const struct mmds *mmds;
	uint32_t address;
	struct timer timer;
	int wake_fd;

	bool arp_reply_pending;
	struct peer arp_requester;
	struct reset {
		struct peer peer;
		struct segment segment;
	} resets[RESETS_MAX];
	size_t reset_count;

	struct client *clients[CONNECTIONS_MAX];
	size_t next_to_send;
	uint64_t segment_count;
};

static void drop(struct client **client)
{
	if (!*client)
		return;
	mmds_conn_free(&(*client)->conn);
	free(*client);
	*client = NULL;
	metric_count(&metrics.mmds.connections_destroyed);
}

/* A reset that does not fit is lost, and the guest's next segment causes another. */
static void queue_reset(struct mmds_netstack *stack, const struct peer *peer,
			struct segment segment)
{
	segment.flags |= TH_RST;
	if (stack->reset_count < RESETS_MAX)
		stack->resets[stack->reset_count++] = (struct reset){ .peer = *peer,
								      .segment = segment };
}

static void refuse(struct mmds_netstack *stack, const struct peer *peer, const struct segment *in)
{
	const uint32_t end = in->sequence + in->len + !!(in->flags & (TH_SYN | TH_FIN));

	if (!(in->flags & TH_RST))
		queue_reset(stack, peer,
			    in->flags & TH_ACK ? (struct segment){ .sequence = in->ack } :
						 (struct segment){ .ack = end, .flags = TH_ACK });
}

static struct client **find(struct mmds_netstack *stack, const struct peer *peer)
{
	for (size_t i = 0; i < CONNECTIONS_MAX; i++) {
		const struct client *client = stack->clients[i];

		if (client && client->peer.address == peer->address &&
		    client->peer.port == peer->port)
			return &stack->clients[i];
	}
	return NULL;
}

/* A full table gives up the connection that has been silent longest. */
static struct client **free_slot(struct mmds_netstack *stack)
{
	struct client **oldest = stack->clients;

	for (size_t i = 0; i < CONNECTIONS_MAX; i++) {
		if (!stack->clients[i])
			return &stack->clients[i];
		if (stack->clients[i]->last_active < (*oldest)->last_active)
			oldest = &stack->clients[i];
	}

	const struct mmds_conn *conn = &(*oldest)->conn;
	queue_reset(stack, &(*oldest)->peer,
		    (struct segment){ .sequence = conn->acknowledged + conn->sent_max });
	return oldest;
}

static void take_segment(struct mmds_netstack *stack, const struct peer *peer,
			 const struct segment *in)
{
	const bool is_ours = peer->own_port == htons(HTTP_PORT);
	struct client **client = is_ours ? find(stack, peer) : NULL;

	if (is_ours && (in->flags & (TH_SYN | TH_ACK | TH_RST)) == TH_SYN) {
		client = client ?: free_slot(stack);
		drop(client);
		*client = xzalloc(sizeof(**client));
		(*client)->peer = *peer;
		/* Nobody else is on the link, so the first number need not be hard to guess. */
		mmds_conn_open(&(*client)->conn, in, in->sequence);
		metric_count(&metrics.mmds.connections_created);
	} else if (client) {
		mmds_conn_receive(&(*client)->conn, stack->mmds, in);
	} else {
		refuse(stack, peer, in);
		return;
	}
	(*client)->last_active = stack->segment_count++;
	if ((*client)->conn.state == CONN_CLOSED)
		drop(client);
}

static uint16_t find_size_option(const uint8_t *options, size_t len)
{
	for (size_t at = 0; at + TCPOLEN_MAXSEG <= len && options[at] != TCPOPT_EOL;) {
		if (options[at] == TCPOPT_MAXSEG)
			return options[at + 2] << 8 | options[at + 3];
		at += options[at] == TCPOPT_NOP ? 1 : max_u64(options[at + 1], 2);
	}
	return 0;
}

/* Checksums are not checked: a driver with offloads leaves them unfinished. */
static bool take_packet(struct mmds_netstack *stack, struct peer *peer, const uint8_t *bytes,
			size_t len)
{
	struct iphdr ip;
	struct tcphdr tcp;

	memcpy(&ip, bytes, sizeof(ip));
	if (ip.protocol != IPPROTO_TCP || (ntohs(ip.frag_off) & (IP_MF | IP_OFFMASK))) {
		metric_count(&metrics.mmds.rx_accepted_unusual);
		return true;
	}

	const size_t tcp_at = ip.ihl * sizeof(uint32_t), end = min_u64(ntohs(ip.tot_len), len);
	if (ip.version != IPVERSION || tcp_at < sizeof(ip) || tcp_at + sizeof(tcp) > end)
		return false;
	memcpy(&tcp, bytes + tcp_at, sizeof(tcp));

	const size_t options_at = tcp_at + sizeof(tcp);
	const size_t data_at = tcp_at + tcp.th_off * sizeof(uint32_t);
	if (data_at < options_at || data_at > end)
		return false;

	const struct segment in = {
		.sequence = ntohl(tcp.th_seq),
		.ack = ntohl(tcp.th_ack),
		.window = ntohs(tcp.th_win),
		.size_max = find_size_option(bytes + options_at, data_at - options_at),
		.flags = end < ntohs(ip.tot_len) ? tcp.th_flags & ~TH_FIN : tcp.th_flags,
		.data = bytes + data_at,
		.len = end - data_at,
	};
	peer->address = ip.saddr;
	peer->port = tcp.th_sport;
	peer->own_port = tcp.th_dport;
	take_segment(stack, peer, &in);
	metric_count(&metrics.mmds.rx_count);
	return true;
}

static void take_arp(struct mmds_netstack *stack, const uint8_t *bytes)
{
	struct ether_arp arp;

	memcpy(&arp, bytes, sizeof(arp));
	if (arp.arp_op != htons(ARPOP_REQUEST))
		return;
	memcpy(stack->arp_requester.mac, arp.arp_sha, sizeof(arp.arp_sha));
	memcpy(&stack->arp_requester.address, arp.arp_spa, sizeof(arp.arp_spa));
	stack->arp_reply_pending = true;
}

bool mmds_netstack_from_guest(struct mmds_netstack *stack, const uint8_t head[MMDS_HEAD_SIZE],
			      struct iov_cursor *rest)
{
	const uint8_t *payload = head + ETH_HLEN;
	const size_t had = MMDS_HEAD_SIZE - ETH_HLEN;
	struct ether_header ether;
	struct peer peer = { 0 };

	memcpy(&ether, head, sizeof(ether));

	const bool is_arp = ether.ether_type == htons(ETHERTYPE_ARP);
	const size_t target_at = is_arp ? offsetof(struct ether_arp, arp_tpa) :
					  offsetof(struct iphdr, daddr);
	if ((!is_arp && ether.ether_type != htons(ETHERTYPE_IP)) ||
	    memcmp(payload + target_at, &stack->address, sizeof(stack->address)) != 0)
		return false;
	metric_count(&metrics.mmds.rx_accepted);
	if (is_arp) {
		take_arp(stack, payload);
		return true;
	}

	/* What does not fit here would not fit in the connection's window either. */
	uint8_t packet[2 * HEADER_MAX + MMDS_REQUEST_MAX];
	const size_t more = min_u64(rest->len, sizeof(packet) - had);

	memcpy(packet, payload, had);
	memcpy(peer.mac, ether.ether_shost, sizeof(peer.mac));
	if (!iov_read(rest, packet + had, more) || !take_packet(stack, &peer, packet, had + more))
		metric_count(&metrics.mmds.rx_accepted_err);
	return true;
}

/* Returns where the payload goes. */
static uint8_t *put_ethernet(uint8_t *frame, const struct peer *peer, uint16_t type)
{
	struct ether_header ether = { .ether_type = htons(type) };

	memcpy(ether.ether_dhost, peer->mac, ETH_ALEN);
	memcpy(ether.ether_shost, own_mac, ETH_ALEN);
	return mempcpy(frame, &ether, sizeof(ether));
}

static size_t put_arp_reply(const struct mmds_netstack *stack, uint8_t *frame)
{
	const struct peer *peer = &stack->arp_requester;
	struct ether_arp arp = { .ea_hdr = { htons(ARPHRD_ETHER), htons(ETHERTYPE_IP), ETH_ALEN,
					     sizeof(stack->address), htons(ARPOP_REPLY) } };

	memcpy(arp.arp_sha, own_mac, sizeof(arp.arp_sha));
	memcpy(arp.arp_spa, &stack->address, sizeof(arp.arp_spa));
	memcpy(arp.arp_tha, peer->mac, sizeof(arp.arp_tha));
	memcpy(arp.arp_tpa, &peer->address, sizeof(arp.arp_tpa));
	memcpy(put_ethernet(frame, peer, ETHERTYPE_ARP), &arp, sizeof(arp));
	return ETH_HLEN + sizeof(arp);
}

/* The Internet checksum (RFC 1071) of @bytes and of words that add up to @sum, in network order. */
static uint16_t checksum(const void *bytes, size_t len, uint32_t sum)
{
	for (size_t at = 0; at < len; at += sizeof(uint16_t)) {
		uint16_t word = 0;

		memcpy(&word, (const uint8_t *)bytes + at, min_u64(len - at, sizeof(word)));
		sum += ntohs(word);
	}
	while (sum >> 16)
		sum = (sum & UINT16_MAX) + (sum >> 16);
	return htons(~sum);
}

static size_t put_segment(const struct mmds_netstack *stack, const struct peer *peer,
			  const struct segment *out, uint8_t *frame)
{
	const uint8_t option[] = { TCPOPT_MAXSEG, TCPOLEN_MAXSEG, out->size_max >> 8,
				   out->size_max };
	const size_t header_len = sizeof(struct tcphdr) + (out->size_max ? sizeof(option) : 0);
	const size_t len = header_len + out->len;
	struct tcphdr tcp = { .th_sport = peer->own_port,
			      .th_dport = peer->port,
			      .th_seq = htonl(out->sequence),
			      .th_ack = htonl(out->ack),
			      .th_off = header_len / sizeof(uint32_t),
			      .th_flags = out->flags,
			      .th_win = htons(out->window) };
	/* One hop, so that the guest cannot route an answer on. */
	struct iphdr ip = { .version = IPVERSION,
			    .ihl = sizeof(ip) / sizeof(uint32_t),
			    .tot_len = htons(sizeof(ip) + len),
			    .ttl = 1,
			    .protocol = IPPROTO_TCP,
			    .saddr = stack->address,
			    .daddr = peer->address };
	const uint32_t from = ntohl(ip.saddr), to = ntohl(ip.daddr);
	const uint32_t pseudo_header = (from >> 16) + (from & UINT16_MAX) + (to >> 16) +
				       (to & UINT16_MAX) + IPPROTO_TCP + len;

	ip.check = checksum(&ip, sizeof(ip), 0);

	uint8_t *at = mempcpy(put_ethernet(frame, peer, ETHERTYPE_IP), &ip, sizeof(ip));
	memcpy(mempcpy(at, &tcp, sizeof(tcp)), option, header_len - sizeof(tcp));
	if (out->len)
		memcpy(at + header_len, out->data, out->len);
	tcp.th_sum = checksum(at, len, pseudo_header);
	memcpy(at, &tcp, sizeof(tcp));
	return at + len - frame;
}

static size_t next_frame(struct mmds_netstack *stack, uint8_t *frame)
{
	struct segment out;

	if (stack->arp_reply_pending) {
		stack->arp_reply_pending = false;
		return put_arp_reply(stack, frame);
	}
	if (stack->reset_count) {
		const struct reset *reset = &stack->resets[--stack->reset_count];

		return put_segment(stack, &reset->peer, &reset->segment, frame);
	}
	for (size_t tries = 0; tries < CONNECTIONS_MAX; tries++) {
		struct client *client = stack->clients[stack->next_to_send++ % CONNECTIONS_MAX];

		if (!client)
			continue;

		const bool has_segment = mmds_conn_send(&client->conn, &out, monotonic_ns());
		timer_fire_by(&stack->timer, client->conn.deadline);
		if (has_segment)
			return put_segment(stack, &client->peer, &out, frame);
	}
	return 0;
}

size_t mmds_netstack_to_guest(struct mmds_netstack *stack, uint8_t frame[MMDS_FRAME_MAX])
{
	const size_t len = next_frame(stack, frame);

	if (len) {
		metric_count(&metrics.mmds.tx_count);
		metric_count(&metrics.mmds.tx_frames);
		metric_add(&metrics.mmds.tx_bytes, len);
	}
	return len;
}

static void on_timer(struct watch *watch, uint32_t events)
{
	struct mmds_netstack *stack = container_of(timer_expired(watch), struct mmds_netstack,
						   timer);
	const uint64_t now = monotonic_ns();

	for (size_t i = 0; i < CONNECTIONS_MAX; i++) {
		struct mmds_conn *conn = stack->clients[i] ? &stack->clients[i]->conn : NULL;

		if (conn && conn->deadline && conn->deadline <= now)
			mmds_conn_time_out(conn);
		if (conn && conn->state == CONN_CLOSED)
			drop(&stack->clients[i]);
	}
	event_signal(stack->wake_fd);
}

struct mmds_netstack *mmds_netstack_create(const struct mmds *mmds, uint32_t address,
					   struct loop *loop, int wake_fd, struct err *e)
{
	struct mmds_netstack *stack = xzalloc(sizeof(*stack));

	stack->mmds = mmds;
	stack->address = address;
	stack->wake_fd = wake_fd;
	stack->timer = TIMER_INIT;
	if (timer_open(&stack->timer, loop, on_timer) == 0)
		return stack;
	(void)fail_errno(e, "create the metadata service's timer");
	mmds_netstack_destroy(stack);
	return NULL;
}

void mmds_netstack_reset(struct mmds_netstack *stack)
{
	for (size_t i = 0; i < CONNECTIONS_MAX; i++)
		drop(&stack->clients[i]);
	stack->arp_reply_pending = false;
	stack->reset_count = 0;
}

void mmds_netstack_destroy(struct mmds_netstack *stack)
{
	if (!stack)
		return;
	mmds_netstack_reset(stack);
	timer_close(&stack->timer);
	free(stack);
}
