#include "base/net/netlink.h"

#include <errno.h>
#include <string.h>
#include <sys/socket.h>

#include "base/buffer.h"

#define ANSWER_MAX 1024

int netlink_open(void)
{
	return socket(AF_NETLINK, SOCK_RAW | SOCK_CLOEXEC, NETLINK_ROUTE);
}

static void append_padded(struct buffer *message, const void *bytes, size_t len)
{
	buffer_append(message, bytes, len);
	buffer_append(message, "\0\0", NLMSG_ALIGN(len) - len);
}

int netlink_ask(int fd, uint16_t type, uint16_t flags, void *fixed, size_t len,
		const struct netlink_attribute *attributes)
{
	struct nlmsghdr header = { .nlmsg_type = type, .nlmsg_flags = NLM_F_REQUEST | flags };
	scoped_buffer request = { 0 };
	struct {
		struct nlmsghdr header;
		union {
			int error;
			uint8_t bytes[ANSWER_MAX];
		};
	} answer = { 0 };

	append_padded(&request, &header, sizeof(header));
	append_padded(&request, fixed, len);
	for (const struct netlink_attribute *at = attributes; at->type; at++) {
		append_padded(&request, &(struct rtattr){ RTA_LENGTH(at->len), at->type },
			      sizeof(struct rtattr));
		append_padded(&request, at->value, at->len);
	}
	header.nlmsg_len = request.len;
	memcpy(request.bytes, &header, sizeof(header));

	/* The kernel has answered by the time send() returns. */
	if (send(fd, request.bytes, request.len, 0) < 0 ||
	    recv(fd, &answer, sizeof(answer), MSG_DONTWAIT) < 0)
		return -1;
	if (answer.header.nlmsg_type == NLMSG_ERROR) {
		errno = -answer.error;
		return errno ? -1 : 0;
	}
	memcpy(fixed, answer.bytes, len);
	return 0;
}
