/* The metadata service, from Ethernet up to HTTP, with the input as a script for its clients. */
#include <arpa/inet.h>
#include <netinet/if_ether.h>
#include <netinet/ip.h>
#include <netinet/tcp.h>

#include "devices/net/mmds_netstack.h"
#include "tests/fuzz/rig/clock.h"
#include "tests/fuzz/rig/fuzz.h"

#define CLIENTS 40 /* more than the service keeps */
#define FIRST_PORT 1000
#define STEPS_MAX 200
#define FRAMES_MAX 20000
#define PAYLOAD_MAX 3000
#define TOKEN_MARK '$'		/* in a request, this stands for a valid token */
#define SECRET "sec\xc2\x85ret" /* has a control character, so no error can quote it */

enum { OPEN, SEND, PAD, ACKNOWLEDGE, FLAGS, ASK_ARP, SKEW, SPOIL, WAIT, OPEN_ALL, STEPS };
#define UNHEARD 0x80 /* added to a step: the guest collects nothing after it */

struct tcp_frame {
	struct ether_header ether;
	struct iphdr ip;
	struct tcphdr tcp;
	uint8_t rest[PAYLOAD_MAX];
} __attribute__((packed));

static struct rig {
	struct mmds mmds;
	struct loop loop;
	struct mmds_netstack *port;
	bool gave_token, has_spoiled;
	int8_t sequence_skew, ack_skew; /* for the next segment */
	struct input spoiling;		/* pairs of an offset and a byte, for the next frame */

	struct client {
		uint32_t sequence, ack; /* the latter follows what has arrived in order */
		uint16_t window, size_max;
		bool is_open;
		struct buffer reply;
	} clients[CLIENTS];
} rig;

static void send_frame(uint8_t *frame, size_t len)
{
	uint8_t head[MMDS_HEAD_SIZE] = { 0 };

	for (rig.has_spoiled |= rig.spoiling.len != 0; rig.spoiling.len;) {
		const uint8_t at = take_u8(&rig.spoiling), byte = take_u8(&rig.spoiling);

		if (at < len)
			frame[at] = byte;
		else
			len = min_u64(len, byte);
	}

	const size_t head_len = min_u64(len, sizeof(head)), more = len - head_len;
	scoped_heap void *rest = memcpy(xzalloc(more), frame + head_len, more);

	memcpy(head, frame, head_len);

	const bool taken =
		mmds_netstack_from_guest(rig.port, head,
					 &(struct iov_cursor){ .iov = &(struct iovec){ rest, more },
							       .count = more != 0,
							       .len = more });
	require(taken || rig.has_spoiled);
}

/* The first @options_len of @bytes are options. */
static void send_segment(struct client *c, uint8_t flags, const void *bytes, size_t len,
			 size_t options_len)
{
	static struct tcp_frame frame;

	len = min_u64(len, sizeof(frame.rest));
	frame.ether = (struct ether_header){ .ether_type = htons(ETHERTYPE_IP) };
	frame.ip = (struct iphdr){ .version = IPVERSION,
				   .ihl = sizeof(frame.ip) / 4,
				   .tot_len = htons(sizeof(frame.ip) + sizeof(frame.tcp) + len),
				   .protocol = IPPROTO_TCP,
				   .daddr = inet_addr(MMDS_DEFAULT_ADDRESS) };
	frame.tcp = (struct tcphdr){ .th_sport = htons(FIRST_PORT + (c - rig.clients)),
				     .th_dport = htons(80),
				     .th_seq = htonl(c->sequence + rig.sequence_skew),
				     .th_ack = htonl(c->ack + rig.ack_skew),
				     .th_off = (sizeof(frame.tcp) + options_len) / 4,
				     .th_flags = flags,
				     .th_win = htons(c->window) };
	rig.sequence_skew = rig.ack_skew = 0;
	if (len)
		memcpy(frame.rest, bytes, len);
	send_frame((uint8_t *)&frame, offsetof(struct tcp_frame, rest) + len);
}

static void open_connection(struct client *c, struct input *in)
{
	buffer_free(&c->reply);
	*c = (struct client){ .sequence = take_number(in) };
	c->window = take_number(in);
	c->size_max = take_number(in);

	const uint8_t options[8] = { TCPOPT_NOP, TCPOPT_MAXSEG, TCPOLEN_MAXSEG, c->size_max >> 8,
				     c->size_max };
	send_segment(c, TH_SYN, options, sizeof(options), sizeof(options));
	c->sequence++;
}

static void send_text(struct client *c, struct input text)
{
	char token[MMDS_TOKEN_LEN + 1];
	scoped_buffer request = { 0 };

	mmds_token_make(&rig.mmds.key, rig.mmds.key.made_at + NS_PER_S, token);
	rig.gave_token |= memchr(text.at, TOKEN_MARK, text.len) != NULL;
	while (text.len) {
		const uint8_t byte = take_u8(&text);

		buffer_append(&request, byte == TOKEN_MARK ? (void *)token : &byte,
			      byte == TOKEN_MARK ? MMDS_TOKEN_LEN : 1);
	}
	send_segment(c, TH_ACK, request.bytes, request.len, 0);
	c->sequence += request.len;
}

static void ask_arp(void)
{
	struct {
		struct ether_header ether;
		struct ether_arp arp;
	} frame = { .ether.ether_type = htons(ETHERTYPE_ARP),
		    .arp = { .arp_op = htons(ARPOP_REQUEST), .arp_tpa = { 169, 254, 169, 254 } } };

	send_frame((uint8_t *)&frame, sizeof(frame));
}

static uint16_t add_words(const void *bytes, size_t len, uint64_t sum)
{
	for (size_t i = 0; i < len; i++)
		sum += ((const uint8_t *)bytes)[i] << (i % 2 ? 0 : 8);
	return sum % UINT16_MAX;
}

static void take_data(struct client *c, const struct tcphdr *tcp, const uint8_t *data, size_t len)
{
	if (tcp->th_flags & TH_SYN) {
		c->ack = ntohl(tcp->th_seq) + 1;
		c->is_open = true;
	}
	if (!c->is_open || (tcp->th_flags & (TH_SYN | TH_RST)))
		return;
	c->sequence = ntohl(tcp->th_ack);

	/* What is sent again must be the same. */
	const uint32_t seen = c->ack - ntohl(tcp->th_seq);
	if (!rig.has_spoiled && len) {
		require(len <= (c->size_max ?: 536U) && seen <= c->reply.len);
		require(!seen || memcmp(c->reply.bytes + c->reply.len - seen, data,
					min_u64(seen, len)) == 0);
	}
	if (seen < len) {
		buffer_append(&c->reply, data + seen, len - seen);
		c->ack += len - seen;
	}
}

static void take_frame(const uint8_t *bytes, size_t len)
{
	static struct tcp_frame frame;

	memcpy(&frame, bytes, len);
	if (frame.ether.ether_type == htons(ETHERTYPE_ARP)) {
		require(len == ETH_HLEN + sizeof(struct ether_arp));
		return;
	}

	const struct iphdr ip = frame.ip;
	const struct tcphdr tcp = frame.tcp;
	const uint8_t *segment = bytes + offsetof(struct tcp_frame, tcp);
	const size_t tcp_len = bytes + len - segment, data_at = tcp.th_off * sizeof(uint32_t);
	const uint64_t pseudo_header = (uint64_t)ntohl(ip.saddr) + ntohl(ip.daddr) + IPPROTO_TCP +
				       tcp_len;
	const uint16_t index = ntohs(tcp.th_dport) - FIRST_PORT;

	require(ntohs(ip.tot_len) == len - ETH_HLEN && ip.ttl == 1 && data_at <= tcp_len);
	require(add_words(&ip, sizeof(ip), 0) == 0);
	require(add_words(segment, tcp_len, pseudo_header) == 0);
	if (rig.mmds.version == MMDS_V2 && !rig.gave_token)
		require(!memmem(segment + data_at, tcp_len - data_at, SECRET, strlen(SECRET)));
	if (index < CLIENTS)
		take_data(&rig.clients[index], &tcp, segment + data_at, tcp_len - data_at);
}

static void collect(void)
{
	scoped_heap uint8_t *frame = xzalloc(MMDS_FRAME_MAX);
	size_t len;

	for (int count = 0; (len = mmds_netstack_to_guest(rig.port, frame)); count++) {
		require(count < FRAMES_MAX);
		take_frame(frame, len);
	}
}

static void act(unsigned step, struct client *c, struct input *in)
{
	static uint8_t padding[PAYLOAD_MAX];

	if (step == OPEN) {
		open_connection(c, in);
	} else if (step == SEND) {
		send_text(c, take_part(in));
	} else if (step == PAD) {
		const size_t len = take_number(in) % sizeof(padding);

		send_text(c, (struct input){ .at = memset(padding, 'a', len), .len = len });
	} else if (step == ACKNOWLEDGE) {
		c->window = take_number(in);
		send_segment(c, TH_ACK, NULL, 0, 0);
	} else if (step == FLAGS) {
		const uint8_t flags = take_u8(in);

		rig.has_spoiled |= flags & TH_SYN;
		send_segment(c, flags, NULL, 0, 0);
	} else if (step == ASK_ARP) {
		ask_arp();
	} else if (step == SKEW) {
		rig.sequence_skew = (int8_t)take_u8(in);
		rig.ack_skew = (int8_t)take_u8(in);
	} else if (step == SPOIL) {
		rig.spoiling = take_bytes(in, 2 * (1 + take_u8(in) % 4));
	} else if (step == WAIT) {
		for (int count = take_u8(in) % 20; count >= 0; count--) {
			clock_advance(300);
			loop_turn(&rig.loop, 0);
			collect();
		}
	} else {
		for (; c < rig.clients + CLIENTS; c++)
			open_connection(c, &(struct input){ .at = in->at, .len = 0 });
	}
}

static json_t *metadata(void)
{
	static json_t *data;

	if (!data) {
		scoped_heap char *big = xasprintf("%02000d", 0);

		data = json_pack("{s{ss s{} s[s i] ss} ss}", "a", "b", SECRET, "c", "d", SECRET, 1,
				 "e/~", SECRET, "big", big);
	}
	return data;
}

void fuzz_one(struct input *in)
{
	const uint8_t options = take_u8(in);
	scoped_fd wake_fd = event_create();

	rig = (struct rig){ .mmds = { .data = options & 4 ? NULL : metadata(),
				      .version = options & 1 ? MMDS_V2 : MMDS_V1,
				      .imds_compat = options & 2 } };
	require_ok(mmds_key_make(&rig.mmds.key, monotonic_ns(), &last_error));
	require_ok(loop_init(&rig.loop, &last_error));
	rig.port = mmds_netstack_create(&rig.mmds, inet_addr(MMDS_DEFAULT_ADDRESS), &rig.loop,
					wake_fd, &last_error);
	require(rig.port);
	for (int steps = 0; in->len && steps < STEPS_MAX; steps++) {
		const uint8_t step = take_u8(in);

		act(step % UNHEARD % STEPS, &take_one_of(in, rig.clients), in);
		if (!(step & UNHEARD))
			collect();
	}
	for (struct client *c = rig.clients; c < rig.clients + CLIENTS; c++) {
		if (!rig.has_spoiled && c->reply.len)
			require(memcmp(c->reply.bytes, "HTTP/1.", min_u64(c->reply.len, 7)) == 0);
		buffer_free(&c->reply);
	}
	mmds_netstack_destroy(rig.port);
	loop_destroy(&rig.loop);
}

static void seed_request(uint8_t options, const char *request)
{
	const uint8_t before[] = { options, ASK_ARP, 0, OPEN, 0, 7, NUMBER(1000), 0, SEND, 0 };
	/* clang-format off */
	const uint8_t after[] = {
		SKEW, 0, 0, -10, ACKNOWLEDGE, 0, 100,	/* less than has arrived */
		WAIT, 0, 0,
		SKEW, 0, 0, 10, ACKNOWLEDGE, 0, 100,	/* more than was sent */
		ACKNOWLEDGE, 0, NUMBER(4000),
		FLAGS, 0, TH_FIN | TH_ACK,
		SKEW, 0, 0, 1, ACKNOWLEDGE, 0, 100,	/* the service's FIN */
	};
	/* clang-format on */
	scoped_buffer input = { 0 };

	buffer_append(&input, before, sizeof(before));
	buffer_printf(&input, "%s\r\n\r\n" PART_SEPARATOR, request);
	buffer_append(&input, after, sizeof(after));
	seed(input.bytes, input.len);
}

void write_seeds(void)
{
	seed_request(0, "GET /a HTTP/1.1");
	seed_request(0, "GET /big HTTP/1.0\r\nAccept: application/json");
	seed_request(2, "GET /a/e~1~0 HTTP/1.1\r\nContent-Length: 1\r\n\r\na");
	seed_request(1, "GET /a/d/0 HTTP/1.1\r\nX-metadata-token: $");
	seed_request(1, "GET /a/b HTTP/1.1\r\nX-aws-ec2-metadata-token: "
			"000000003b9aca0000000000000000000000000000000000");
	seed_request(1, "PUT /latest/api/token HTTP/1.1\r\nX-metadata-token-ttl-seconds: 60");
	seed_request(1, "PUT /latest/api/token HTTP/1.1\r\nX-Forwarded-For: a");
	seed_request(0, "PATCH / HTTP/1.1");
	seed_request(0, "GET / HTTP/1.1\r\nContent-Length: 2490");
	SEED(0, OPEN_ALL, 0, SPOIL, 0, 0, 23, IPPROTO_UDP, PAD, 39, NUMBER(2600));
	/* A TCP header that claims more than the packet holds. */
	SEED(0, SPOIL, 0, 0, offsetof(struct tcp_frame, tcp) + 12, 0xf0, OPEN, 0, 0, 0, 0);
}
