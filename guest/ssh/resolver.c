#include "guest/ssh/resolver.h"

#include <resolv.h>
#include <stdio.h>
#include <string.h>

#define SPACES " \t\r\n"
#define DNS_ANSWER_MAX 4096

static void add_address(struct host_addresses *found, const char *text)
{
	if (found->count < HOST_ADDRESSES_MAX && address_parse(&found->list[found->count], text))
		found->count++;
}

static void search_hosts_file(struct host_addresses *found, const char *host)
{
	FILE *file = fopen("/etc/hosts", "re");
	scoped_heap char *line = NULL;
	size_t size = 0;

	while (file && getline(&line, &size, file) > 0) {
		char *rest;

		line[strcspn(line, "#")] = '\0';

		const char *address = strtok_r(line, SPACES, &rest);
		for (const char *name; address && (name = strtok_r(NULL, SPACES, &rest));) {
			if (strcasecmp(name, host) == 0)
				add_address(found, address);
		}
	}
	if (file)
		(void)fclose(file);
}

/* The agent's DNS server gives every allowed name an IPv4 address. */
static void ask_dns(struct host_addresses *found, const char *host)
{
	uint8_t answer[DNS_ANSWER_MAX];
	const int len = res_search(host, ns_c_in, ns_t_a, answer, sizeof(answer));
	ns_msg message;
	ns_rr record;

	if (len < 0 || len > (int)sizeof(answer) || ns_initparse(answer, len, &message) < 0)
		return;
	for (int i = 0; ns_parserr(&message, ns_s_an, i, &record) == 0; i++) {
		union socket_address to = { .v4.sin_family = AF_INET };

		if (ns_rr_type(record) != ns_t_a || ns_rr_rdlen(record) != sizeof(to.v4.sin_addr) ||
		    found->count == HOST_ADDRESSES_MAX)
			continue;
		memcpy(&to.v4.sin_addr, ns_rr_rdata(record), sizeof(to.v4.sin_addr));
		found->list[found->count++] = address_of_socket(&to.any);
	}
}

struct host_addresses resolve_host(const char *host)
{
	struct host_addresses found = { 0 };

	add_address(&found, host);
	if (strcasecmp(host, "localhost") == 0) { /* which an image's /etc/hosts may lack */
		add_address(&found, "127.0.0.1");
		add_address(&found, "::1");
	}
	if (!found.count)
		search_hosts_file(&found, host);
	if (!found.count)
		ask_dns(&found, host);
	return found;
}
