/* What each SFTP request does to the guest's files, with the rights of the command's user. */
#pragma once

#include <dirent.h>

#include "guest/ssh/sftp_packet.h"

#define SFTP_FIELDS_MAX 2 /* of each kind */

struct sftp_handle {
	bool is_open;
	int fd;
	DIR *dir; /* which then owns fd; or NULL */
};

/* A request's fields by their kind, each kind in the packet's order. */
struct sftp_request {
	uint32_t id;
	char *paths[SFTP_FIELDS_MAX];
	struct sftp_handle *handle;
	uint64_t numbers[SFTP_FIELDS_MAX];
	struct sftp_bytes data;
	struct sftp_attrs attrs;
};

struct sftp_operation {
	enum sftp_type type;
	/* A letter for each field: path, handle, 4 or 8 bytes of a number, data, attributes. */
	const char *fields;
	/* Fails with errno, which is 0 at a file's end. If it writes no reply, the status is OK. */
	int (*run)(const struct sftp_request *request, struct buffer *reply);
	const char *extension, *version; /* for SFTP_EXTENDED */
};

/* Ends with a zeroed entry. */
extern const struct sftp_operation sftp_operations[];

/* Returns NULL unless @name is that of an open handle. */
struct sftp_handle *sftp_find_handle(struct sftp_bytes name);
