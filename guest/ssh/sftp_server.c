/* Reads SFTP requests, and answers each in turn. */
#include <limits.h>
#include <string.h>

#include "guest/ssh/actions.h"
#include "guest/ssh/sftp_requests.h"

enum status {
	STATUS_OK = 0,
	STATUS_EOF = 1,
	STATUS_NO_SUCH_FILE = 2,
	STATUS_PERMISSION_DENIED = 3,
	STATUS_FAILURE = 4,
	STATUS_BAD_MESSAGE = 5,
	STATUS_UNSUPPORTED = 8,
};

static enum status status_of(int errnum)
{
	switch (errnum) {
	case 0:
		return STATUS_EOF;
	case ENOENT:
	case ENOTDIR:
		return STATUS_NO_SUCH_FILE;
	case EACCES:
	case EPERM:
	case EROFS:
		return STATUS_PERMISSION_DENIED;
	case EBADMSG:
		return STATUS_BAD_MESSAGE;
	case EOPNOTSUPP:
		return STATUS_UNSUPPORTED;
	default:
		return STATUS_FAILURE;
	}
}

static void put_status(struct buffer *reply, uint32_t id, enum status status, const char *text)
{
	sftp_begin(reply, SFTP_STATUS, id);
	sftp_put_number(reply, status, 4);
	sftp_put_text(reply, text);
	sftp_put_text(reply, ""); /* the language */
}

static void put_version(struct buffer *reply)
{
	sftp_begin(reply, SFTP_INIT_REPLY, SFTP_VERSION);
	for (const struct sftp_operation *known = sftp_operations; known->run; known++) {
		if (known->extension) {
			sftp_put_text(reply, known->extension);
			sftp_put_text(reply, known->version);
		}
	}
}

static const struct sftp_operation *find_operation(enum sftp_type type, struct sftp_reader *packet)
{
	scoped_heap char *extension = type == SFTP_EXTENDED ? sftp_take_text(packet) : NULL;

	for (const struct sftp_operation *known = sftp_operations; known->run; known++) {
		if (known->type == type && (!extension || strcmp(known->extension, extension) == 0))
			return known;
	}
	return NULL;
}

/* Returns an errno, or 0. */
static int take_fields(struct sftp_request *request, const char *fields, struct sftp_reader *packet)
{
	char **path = request->paths;
	uint64_t *number = request->numbers;

	for (const char *field = fields; *field; field++) {
		if (*field == 'p')
			*path++ = sftp_take_text(packet);
		else if (*field == 'h')
			request->handle = sftp_find_handle(sftp_take_bytes(packet));
		else if (*field == 'd')
			request->data = sftp_take_bytes(packet);
		else if (*field == 'a')
			request->attrs = sftp_take_attrs(packet);
		else
			*number++ = sftp_take_number(packet, *field - '0');
	}
	if (packet->is_malformed)
		return EBADMSG;
	if (request->paths[0] && strlen(request->paths[0]) >= PATH_MAX)
		return ENAMETOOLONG;
	return strchr(fields, 'h') && !request->handle ? EBADF : 0;
}

static void answer(struct sftp_reader *packet, struct buffer *reply)
{
	const enum sftp_type type = sftp_take_number(packet, 1);
	struct sftp_request request = { .id = sftp_take_number(packet, 4) };

	if (type == SFTP_INIT) {
		put_version(reply);
		return;
	}

	const struct sftp_operation *operation = find_operation(type, packet);
	const int refusal = operation ? take_fields(&request, operation->fields, packet) :
					EOPNOTSUPP;

	reply->len = 0;
	if (refusal)
		put_status(reply, request.id, status_of(refusal), strerror(refusal));
	else if (operation->run(&request, reply) < 0)
		put_status(reply, request.id, status_of(errno),
			   errno ? strerror(errno) : "End of file");
	else if (!reply->len)
		put_status(reply, request.id, STATUS_OK, "Success");
	for (size_t i = 0; i < ARRAY_SIZE(request.paths); i++)
		free(request.paths[i]);
}

int sftp_serve(char **argv, struct err *e)
{
	scoped_buffer reply = { 0 };
	struct sftp_reader packet;
	int result;

	while ((result = sftp_receive(&packet, e)) > 0) {
		answer(&packet, &reply);
		if (sftp_send(&reply, e) < 0)
			return -1;
	}
	return result;
}
