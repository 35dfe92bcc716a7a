#include "guest/agent/network/tcp_redirect.h"

#include <arpa/inet.h>
#include <fcntl.h>
#include <linux/bpf.h>
#include <linux/fib_rules.h>
#include <netinet/tcp.h>
#include <sys/syscall.h>

#include "base/fd.h"
#include "base/net/netlink.h"

#define LOOPBACK_INDEX 1
#define KEEPALIVE_IDLE_S 35
#define TABLE 119
#define AFTER_MAIN_TABLE 40000

struct guest_address {
	uint8_t family, len;
	union {
		struct in6_addr bytes;
		int32_t first_word; /* which no other local address shares */
	};
};

static int add_routes(const struct guest_address *guest)
{
	const uint16_t create = NLM_F_CREATE | NLM_F_ACK;
	struct ifaddrmsg address = { guest->family, 8 * guest->len, IFA_F_NODAD, RT_SCOPE_UNIVERSE,
				     LOOPBACK_INDEX };
	struct rtmsg route = { guest->family, .rtm_table = TABLE, .rtm_protocol = RTPROT_STATIC,
			       .rtm_scope = RT_SCOPE_HOST, .rtm_type = RTN_LOCAL };
	struct fib_rule_hdr rule = { guest->family, .table = TABLE, .action = FR_ACT_TO_TBL };
	scoped_fd fd = netlink_open();

	if (fd < 0 ||
	    netlink_ask(fd, RTM_NEWADDR, create, &address, sizeof(address),
			NETLINK_ATTRIBUTES({ IFA_LOCAL, guest->len, &guest->bytes })) < 0 ||
	    netlink_ask(fd, RTM_NEWROUTE, create, &route, sizeof(route),
			NETLINK_ATTRIBUTES(NETLINK_U32(RTA_OIF, LOOPBACK_INDEX),
					   { RTA_PREFSRC, guest->len, &guest->bytes })) < 0)
		return -1;
	return netlink_ask(fd, RTM_NEWRULE, create, &rule, sizeof(rule),
			   NETLINK_ATTRIBUTES(NETLINK_U32(FRA_PRIORITY, AFTER_MAIN_TABLE),
					      { FRA_IP_PROTO, 1, &(uint8_t){ IPPROTO_TCP } }));
}

static int enable(int fd, int level, int option)
{
	return setsockopt(fd, level, option, &(int){ true }, sizeof(int));
}

/* An accepted socket has the destination's port, which servers in the guest must still bind. */
static int open_listener(const struct guest_address *guest)
{
	const struct sockaddr_in v4 = { AF_INET, .sin_addr.s_addr = guest->first_word };
	const struct sockaddr_in6 v6 = { AF_INET6, .sin6_addr = guest->bytes };
	scoped_fd fd = socket(guest->family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);

	/* A client that has closed looks like one that waits for an answer, until it is probed. */
	if (fd < 0 || enable(fd, SOL_SOCKET, SO_KEEPALIVE) < 0 ||
	    setsockopt(fd, SOL_TCP, TCP_KEEPIDLE, &(int){ KEEPALIVE_IDLE_S }, sizeof(int)) < 0 ||
	    enable(fd, SOL_IP, IP_TRANSPARENT) < 0 || enable(fd, SOL_SOCKET, SO_REUSEADDR) < 0 ||
	    enable(fd, SOL_TCP, TCP_NODELAY) < 0 ||
	    (guest->family == AF_INET ? bind(fd, (const struct sockaddr *)&v4, sizeof(v4)) :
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
#define EXIT_UNLESS(test, number) SKIP_IF(test, number, 1), EXIT
#define EXIT { BPF_JMP | BPF_EXIT }

/*
 * The routing rule makes every address local, so the program must tell which really are. Only a
 * connection that took that route has the agent's address as its source and another as its
 * destination. A container's connection keeps the container's source address, and is taken to leave
 * the guest if it leaves the subnet that Docker would have given the container.
 */
static int load_program(const struct guest_address *guest, int map)
{
	const bool is_v4 = guest->family == AF_INET;
	const int16_t source = is_v4 ? FIELD(remote_ip4) : FIELD(remote_ip6);
	const int16_t destination = is_v4 ? FIELD(local_ip4) : FIELD(local_ip6);
	const int32_t network_mask = (int32_t)htonl(is_v4 ? 0xffff0000 : 0xffffffff);
	const struct bpf_insn program[] = {
		MOVE(BPF_REG_6, BPF_REG_1),
		SET(BPF_REG_0, SK_PASS),
		LOAD(FIELD(family)),
		EXIT_UNLESS(BPF_JEQ, guest->family),
		LOAD(destination),
		EXIT_UNLESS(BPF_JNE, guest->first_word),
		LOAD(source),
		SKIP_IF(BPF_JEQ, guest->first_word, 7),

		/* The seven instructions for a container */
		LOAD_INTO(BPF_REG_3, destination),
		{ BPF_ALU | BPF_XOR | BPF_X, BPF_REG_2, BPF_REG_3 },
		EXIT_UNLESS(BPF_JSET, network_mask),
		LOAD(FIELD(ingress_ifindex)),
		EXIT_UNLESS(BPF_JNE, LOOPBACK_INDEX),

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

		/* sk_assign does nothing for UDP. */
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
						     .insns = (uintptr_t)program,
						     .insn_cnt = ARRAY_SIZE(program),
						     .license = (uintptr_t)"Apache-2.0" });
}

/* Returns the BPF link, which keeps the program and the map alive. */
static int attach_program(int listener, const struct guest_address *guest)
{
	scoped_fd netns = open("/proc/self/ns/net", O_RDONLY | O_CLOEXEC);
	scoped_fd map = bpf(BPF_MAP_CREATE, &(union bpf_attr){ .map_type = BPF_MAP_TYPE_SOCKMAP,
							       .key_size = sizeof(uint32_t),
							       .value_size = sizeof(listener),
							       .max_entries = 1 });

	if (netns < 0 || map < 0)
		return -1;

	scoped_fd program = load_program(guest, map);
	if (program < 0 ||
	    bpf(BPF_MAP_UPDATE_ELEM, &(union bpf_attr){ .map_fd = map,
							.key = (uintptr_t)&(uint32_t){ 0 },
							.value = (uintptr_t)&listener }) < 0)
		return -1;
	return bpf(BPF_LINK_CREATE,
		   &(union bpf_attr){ .link_create = { .prog_fd = program,
						       .target_fd = netns,
						       .attach_type = BPF_SK_LOOKUP } });
}

int tcp_redirect(int family, struct err *e)
{
	const char *text = family == AF_INET ? REDIRECT_IPV4 : REDIRECT_IPV6;
	struct guest_address guest = { .family = family, .len = family == AF_INET ? 4 : 16 };

	inet_pton(family, text, &guest.bytes);
	if (add_routes(&guest) < 0)
		return fail_errno(e, "route TCP from %s", text);

	scoped_fd listener = open_listener(&guest);
	if (listener < 0 || attach_program(listener, &guest) < 0) /* the link stays open for good */
		return fail_errno(e, "redirect TCP from %s", text);
	return fd_take(&listener);
}
