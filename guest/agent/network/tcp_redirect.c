#include "guest/agent/network/tcp_redirect.h"

#include <arpa/inet.h>
#include <fcntl.h>
#include <linux/bpf.h>
#include <linux/fib_rules.h>
#include <netinet/tcp.h>
#include <sys/syscall.h>

#include "base/fd.h"
#include "base/netlink.h"

#define LOOPBACK_INDEX 1
#define PROBE_S 35
#define TABLE 119
#define AFTER_MAIN_TABLE 40000

struct own_address {
	uint8_t family, len;
	union {
		struct in6_addr bytes;
		int32_t first_word; /* which no other local address shares */
	};
};

static int add_routes(const struct own_address *own)
{
	const uint16_t create = NLM_F_CREATE | NLM_F_ACK;
	struct ifaddrmsg address = { own->family, 8 * own->len, IFA_F_NODAD, RT_SCOPE_UNIVERSE,
				     LOOPBACK_INDEX };
	struct rtmsg route = { own->family, .rtm_table = TABLE, .rtm_protocol = RTPROT_STATIC,
			       .rtm_scope = RT_SCOPE_HOST, .rtm_type = RTN_LOCAL };
	struct fib_rule_hdr rule = { own->family, .table = TABLE, .action = FR_ACT_TO_TBL };
	scoped_fd fd = netlink_open();

	if (fd < 0 ||
	    netlink_ask(fd, RTM_NEWADDR, create, &address, sizeof(address),
			NETLINK_ATTRIBUTES({ IFA_LOCAL, own->len, &own->bytes })) < 0 ||
	    netlink_ask(fd, RTM_NEWROUTE, create, &route, sizeof(route),
			NETLINK_ATTRIBUTES(NETLINK_U32(RTA_OIF, LOOPBACK_INDEX),
					   { RTA_PREFSRC, own->len, &own->bytes })) < 0)
		return -1;
	return netlink_ask(fd, RTM_NEWRULE, create, &rule, sizeof(rule),
			   NETLINK_ATTRIBUTES(NETLINK_U32(FRA_PRIORITY, AFTER_MAIN_TABLE),
					      { FRA_IP_PROTO, 1, &(uint8_t){ IPPROTO_TCP } }));
}

static int enable(int fd, int level, int option)
{
	return setsockopt(fd, level, option, &(int){ true }, sizeof(int));
}

/* What it accepts has the destination's port, which a server in the guest must still get. */
static int open_listener(const struct own_address *own)
{
	const struct sockaddr_in v4 = { AF_INET, .sin_addr.s_addr = own->first_word };
	const struct sockaddr_in6 v6 = { AF_INET6, .sin6_addr = own->bytes };
	scoped_fd fd = socket(own->family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);

	/* A client that has closed looks like one that waits for an answer, until it is probed. */
	if (fd < 0 || enable(fd, SOL_SOCKET, SO_KEEPALIVE) < 0 ||
	    setsockopt(fd, SOL_TCP, TCP_KEEPIDLE, &(int){ PROBE_S }, sizeof(int)) < 0 ||
	    enable(fd, SOL_IP, IP_TRANSPARENT) < 0 || enable(fd, SOL_SOCKET, SO_REUSEADDR) < 0 ||
	    enable(fd, SOL_TCP, TCP_NODELAY) < 0 ||
	    (own->family == AF_INET ? bind(fd, (const struct sockaddr *)&v4, sizeof(v4)) :
				      bind(fd, (const struct sockaddr *)&v6, sizeof(v6))) < 0 ||
	    listen(fd, SOMAXCONN) < 0)
		return -1;
	return fd_take(&fd);
}

static int bpf(enum bpf_cmd command, const union bpf_attr *attributes)
{
	return (int)syscall(SYS_bpf, command, attributes, sizeof(*attributes));
}

#define FIELD(name) offsetof(struct bpf_sk_lookup, name)
#define LOAD_INTO(to, field) { BPF_LDX | BPF_MEM | BPF_W, to, BPF_REG_6, field }
#define LOAD(field) LOAD_INTO(BPF_REG_2, field)
#define MOVE(to, from) { BPF_ALU64 | BPF_MOV | BPF_X, to, from }
#define SET(to, number) { BPF_ALU64 | BPF_MOV | BPF_K, to, .imm = (number) }
#define CALL(helper) { BPF_JMP | BPF_CALL, .imm = BPF_FUNC_##helper }
#define SKIP_IF(test, number, count) \
	{ BPF_JMP32 | (test) | BPF_K, BPF_REG_2, .off = (count), .imm = (number) }
#define LEAVE_UNLESS(test, number) SKIP_IF(test, number, 1), EXIT
#define EXIT { BPF_JMP | BPF_EXIT }

/*
 * The rule's route makes every address local, so this must tell which really are. It alone gives a
 * connection to another address our own as its source. A container's connection has the
 * container's, and is taken to leave the guest if it leaves the network that Docker would have
 * given it.
 */
static int load_program(const struct own_address *own, int map)
{
	const bool is_v4 = own->family == AF_INET;
	const int16_t source = is_v4 ? FIELD(remote_ip4) : FIELD(remote_ip6);
	const int16_t destination = is_v4 ? FIELD(local_ip4) : FIELD(local_ip6);
	const int32_t network_mask = (int32_t)htonl(is_v4 ? 0xffff0000 : 0xffffffff);
	const struct bpf_insn steps[] = {
		MOVE(BPF_REG_6, BPF_REG_1),
		SET(BPF_REG_0, SK_PASS),
		LOAD(FIELD(family)),
		LEAVE_UNLESS(BPF_JEQ, own->family),
		LOAD(destination),
		LEAVE_UNLESS(BPF_JNE, own->first_word),
		LOAD(source),
		SKIP_IF(BPF_JEQ, own->first_word, 7),

		/* The seven steps for a container */
		LOAD_INTO(BPF_REG_3, destination),
		{ BPF_ALU | BPF_XOR | BPF_X, BPF_REG_2, BPF_REG_3 },
		LEAVE_UNLESS(BPF_JSET, network_mask),
		LOAD(FIELD(ingress_ifindex)),
		LEAVE_UNLESS(BPF_JNE, LOOPBACK_INDEX),

		/* r7 = map[0], unless that is empty */
		{ BPF_LD | BPF_DW, BPF_REG_1, BPF_PSEUDO_MAP_FD, .imm = map },
		{ 0 },
		MOVE(BPF_REG_2, BPF_REG_10),
		{ BPF_ALU64 | BPF_ADD, BPF_REG_2, .imm = -(int)sizeof(uint32_t) },
		{ BPF_ST | BPF_MEM | BPF_W, BPF_REG_2 },
		CALL(map_lookup_elem),
		MOVE(BPF_REG_7, BPF_REG_0),
		SET(BPF_REG_0, SK_PASS),
		{ BPF_JMP | BPF_JNE | BPF_K, BPF_REG_7, .off = 1 },
		EXIT,

		/* This does nothing for UDP. */
		MOVE(BPF_REG_1, BPF_REG_6),
		MOVE(BPF_REG_2, BPF_REG_7),
		SET(BPF_REG_3, 0),
		CALL(sk_assign),
		MOVE(BPF_REG_1, BPF_REG_7),
		CALL(sk_release),
		SET(BPF_REG_0, SK_PASS),
		EXIT,
	};

	return bpf(BPF_PROG_LOAD, &(union bpf_attr){ .prog_type = BPF_PROG_TYPE_SK_LOOKUP,
						     .expected_attach_type = BPF_SK_LOOKUP,
						     .insns = (uintptr_t)steps,
						     .insn_cnt = ARRAY_SIZE(steps),
						     .license = (uintptr_t)"Apache-2.0" });
}

/* Returns the link, which holds the rest. */
static int steer_to(int listener, const struct own_address *own)
{
	scoped_fd network = open("/proc/self/ns/net", O_RDONLY | O_CLOEXEC);
	scoped_fd map = bpf(BPF_MAP_CREATE, &(union bpf_attr){ .map_type = BPF_MAP_TYPE_SOCKMAP,
							       .key_size = sizeof(uint32_t),
							       .value_size = sizeof(listener),
							       .max_entries = 1 });
	scoped_fd program = network < 0 || map < 0 ? -1 : load_program(own, map);

	if (program < 0 ||
	    bpf(BPF_MAP_UPDATE_ELEM, &(union bpf_attr){ .map_fd = map,
							.key = (uintptr_t)&(uint32_t){ 0 },
							.value = (uintptr_t)&listener }) < 0)
		return -1;
	return bpf(BPF_LINK_CREATE,
		   &(union bpf_attr){ .link_create = { .prog_fd = program,
						       .target_fd = network,
						       .attach_type = BPF_SK_LOOKUP } });
}

int redirect_tcp(int family, struct err *e)
{
	const char *text = family == AF_INET ? REDIRECT_IPV4 : REDIRECT_IPV6;
	struct own_address own = { .family = family, .len = family == AF_INET ? 4 : 16 };

	inet_pton(family, text, &own.bytes);
	if (add_routes(&own) < 0)
		return fail_errno(e, "route TCP from %s", text);

	scoped_fd listener = open_listener(&own);
	if (listener < 0 || steer_to(listener, &own) < 0) /* the link stays open for good */
		return fail_errno(e, "redirect TCP from %s", text);
	return fd_take(&listener);
}
