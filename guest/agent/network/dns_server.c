#include "guest/agent/network/dns_server.h"

#include <arpa/inet.h>
#include <arpa/nameser.h>
#include <fcntl.h>
#include <string.h>
#include <xxhash.h>

#include "base/fd.h"
#include "guest/agent/boot.h"
#include "guest/agent/network/dns_message.h"
#include "guest/agent/network/tcp_redirect.h"
#include "guest/agent/network/tcp_relay.h"

#define FIRST_ADDRESS (198u << 24 | 19u << 16)
#define SLOTS 65536
#define PROBES 16
#define LOOKUPS_MAX 256
#define RESOLV_CONF "/etc/resolv.conf"

struct lookup {
	struct relay_socket host;
	struct sockaddr_in client;
	struct dns_query query;
};

static char *names[SLOTS];
static struct watch server;
static size_t lookup_count;

/* If all the slots that it probes are taken, the name evicts another. */
static struct in_addr address_for(const char *name)
{
	const uint32_t hash = XXH32(name, strlen(name), 0);
	uint32_t slot = hash % SLOTS;

	for (int probe = 1; probe < PROBES && names[slot] && strcmp(names[slot], name) != 0;
	     probe++)
		slot = (slot + 1) % SLOTS;
	free(names[slot]);
	names[slot] = xstrdup(name);
	return (struct in_addr){ htonl(FIRST_ADDRESS + slot) };
}

const char *dns_server_find_name(struct in_addr address)
{
	const uint32_t slot = ntohl(address.s_addr) - FIRST_ADDRESS;

	return slot < SLOTS ? names[slot] : NULL;
}

static void answer(struct lookup *lookup, enum dns_outcome outcome, const struct in_addr *address)
{
	dns_answer(&lookup->query, outcome, address);
	(void)sendto(server.fd, lookup->query.message, lookup->query.len, 0,
		     (struct sockaddr *)&lookup->client, sizeof(lookup->client));
}

static void lookup_free(struct lookup *lookup)
{
	relay_socket_close(&lookup->host);
	free(lookup);
	lookup_count--;
}

static void on_host(struct watch *watch, uint32_t events)
{
	struct lookup *lookup = container_of(watch, struct lookup, host.socket);
	uint8_t reply = 0;

	relay_socket_flush(&lookup->host);
	if (!relay_socket_receive(&lookup->host, &reply, 1) && !lookup->host.has_ended) {
		relay_socket_watch(&lookup->host, true);
		return;
	}
	if (reply == AGENT_NAME_EXISTS) {
		const struct in_addr address = address_for(lookup->query.name);

		answer(lookup, DNS_FOUND, &address);
	} else {
		answer(lookup, reply == AGENT_NO_SUCH_NAME ? DNS_NO_SUCH_NAME : DNS_FAILED, NULL);
	}
	lookup_free(lookup);
}

static bool is_local_name(const char *name)
{
	const char *dot = strrchr(name, '.');

	return strcmp(name, GUEST_HOSTNAME) == 0 || strcmp(dot ? dot + 1 : name, "localhost") == 0;
}

/* Returns whether the host was asked. Only A records exist: the host picks the real family. */
static bool ask_host_or_answer(struct lookup *lookup)
{
	const struct dns_query *query = &lookup->query;

	if (!query->name[0])
		answer(lookup, DNS_NO_SUCH_NAME, NULL);
	else if (!query->wants_ipv4)
		answer(lookup, DNS_FOUND, NULL);
	else if (is_local_name(query->name))
		answer(lookup, DNS_FOUND, &(struct in_addr){ htonl(INADDR_LOOPBACK) });
	else if (lookup_count > LOOKUPS_MAX ||
		 tcp_relay_call_proxy(&lookup->host, AGENT_LOOK_UP, query->name, 0) < 0)
		answer(lookup, DNS_FAILED, NULL);
	else
		return true;
	return false;
}

static void on_query(struct watch *watch, uint32_t events)
{
	struct lookup *lookup = xzalloc(sizeof(*lookup));
	const ssize_t got = recvfrom(watch->fd, lookup->query.message, DNS_MESSAGE_MAX, 0,
				     (struct sockaddr *)&lookup->client,
				     &(socklen_t){ sizeof(lookup->client) });

	lookup_count++;
	lookup->host.socket = watch_make(watch->loop, -1, on_host);
	lookup->query.len = got > 0 ? got : 0;
	if (!dns_parse(&lookup->query) || !ask_host_or_answer(lookup))
		lookup_free(lookup);
}

/* An image's own file describes the machine that built it. A read-only image does without. */
static void provide_resolv_conf(void)
{
	static const char text[] = "nameserver " REDIRECT_IPV4 "\n";

	unlink(RESOLV_CONF);

	scoped_fd fd = open(RESOLV_CONF, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0644);
	(void)!write(fd, text, strlen(text));
}

int dns_server_start(struct loop *loop, struct err *e)
{
	const struct sockaddr_in address = { AF_INET,
					     htons(NS_DEFAULTPORT),
					     { inet_addr(REDIRECT_IPV4) } };

	server = watch_make(loop, socket(AF_INET, SOCK_DGRAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0),
			    on_query);
	if (server.fd < 0 ||
	    setsockopt(server.fd, SOL_SOCKET, SO_REUSEADDR, &(int){ true }, sizeof(int)) < 0 ||
	    bind(server.fd, (const struct sockaddr *)&address, sizeof(address)) < 0 ||
	    watch_set(&server, EPOLLIN) < 0)
		return fail_errno(e, "serve names on " REDIRECT_IPV4);
	provide_resolv_conf();
	return 0;
}
