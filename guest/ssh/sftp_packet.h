/* The encoding of SFTP version 3 (draft-ietf-secsh-filexfer-02), on the standard streams. */
#pragma once

#include <sys/stat.h>

#include "base/buffer.h"
#include "base/err.h"

#define SFTP_VERSION 3
#define SFTP_PACKET_MAX (256 * KiB) /* as in OpenSSH's client */
#define SFTP_DATA_MAX (SFTP_PACKET_MAX - KiB)

enum sftp_type {
	SFTP_INIT = 1,
	SFTP_INIT_REPLY = 2,
	SFTP_OPEN = 3,
	SFTP_CLOSE = 4,
	SFTP_READ = 5,
	SFTP_WRITE = 6,
	SFTP_LSTAT = 7,
	SFTP_FSTAT = 8,
	SFTP_SETSTAT = 9,
	SFTP_FSETSTAT = 10,
	SFTP_OPENDIR = 11,
	SFTP_READDIR = 12,
	SFTP_REMOVE = 13,
	SFTP_MKDIR = 14,
	SFTP_RMDIR = 15,
	SFTP_REALPATH = 16,
	SFTP_STAT = 17,
	SFTP_RENAME = 18,
	SFTP_READLINK = 19,
	SFTP_SYMLINK = 20,
	SFTP_STATUS = 101,
	SFTP_HANDLE = 102,
	SFTP_DATA = 103,
	SFTP_NAME = 104,
	SFTP_ATTRS = 105,
	SFTP_EXTENDED = 200,
	SFTP_EXTENDED_REPLY = 201,
};

enum { SFTP_HAS_SIZE = 1, SFTP_HAS_OWNER = 2, SFTP_HAS_MODE = 4, SFTP_HAS_TIMES = 8 };

struct sftp_attrs {
	uint32_t flags;
	uint64_t size;
	uint32_t uid, gid, mode, atime, mtime;
};

struct sftp_bytes {
	const uint8_t *bytes;
	size_t len;
};

/* What is left of a packet. A read past its end gives zeros, and sets is_malformed. */
struct sftp_reader {
	struct sftp_bytes rest;
	bool is_malformed;
};

/* Returns 1 with a packet, which lasts until the next call; or 0 at the input's end. */
must_check int sftp_receive(struct sftp_reader *packet, struct err *e);
uint64_t sftp_take_number(struct sftp_reader *packet, size_t size);
struct sftp_bytes sftp_take_bytes(struct sftp_reader *packet);
/* The caller frees the result. */
char *sftp_take_text(struct sftp_reader *packet);
struct sftp_attrs sftp_take_attrs(struct sftp_reader *packet);

/* Empties @reply and starts a packet in it. */
void sftp_begin(struct buffer *reply, enum sftp_type type, uint32_t id);
void sftp_put_number(struct buffer *reply, uint64_t number, size_t size);
void sftp_put_bytes(struct buffer *reply, const void *bytes, size_t len);
void sftp_put_text(struct buffer *reply, const char *text);
/* A NULL @st gives empty attributes. */
void sftp_put_attrs(struct buffer *reply, const struct stat *st);
must_check int sftp_send(struct buffer *reply, struct err *e);
