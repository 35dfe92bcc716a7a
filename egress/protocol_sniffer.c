#include "egress/protocol_sniffer.h"

#include <ctype.h>
#include <string.h>

#include "base/buffer.h"

/* RFC 8446 */
enum { FIRST_RECORD_TYPE = 20, ALERT = 21, HANDSHAKE = 22, LAST_RECORD_TYPE = 24 };
enum { MAJOR_VERSION = 3, CLIENT_HELLO = 1, SERVER_NAME = 0, HOST_NAME = 0 };
#define VERSION_AND_RANDOM_SIZE 34
#define RECORDS_MAX 64

/* A read past the end sets is_short, and all later reads return nothing. */
struct reader {
	const uint8_t *at;
	size_t left;
	bool is_short;
};

static struct reader take(struct reader *reader, size_t len)
{
	if (reader->is_short || len > reader->left) {
		*reader = (struct reader){ .is_short = true };
		return *reader;
	}
	reader->at += len;
	reader->left -= len;
	return (struct reader){ .at = reader->at - len, .left = len };
}

static size_t take_number(struct reader *reader, size_t width)
{
	const struct reader bytes = take(reader, width);
	size_t number = 0;

	for (size_t i = 0; i < bytes.left; i++)
		number = number << 8 | bytes.at[i];
	return number;
}

static struct reader take_vector(struct reader *reader, size_t width)
{
	return take(reader, take_number(reader, width));
}

/* A second name is refused, since the server might choose it over the checked one. */
static bool read_server_name(struct reader extension, char name[HOST_NAME_SIZE])
{
	struct reader list = take_vector(&extension, 2);
	const size_t type = take_number(&list, 1);
	const struct reader text = take_vector(&list, 2);

	if (*name || extension.left || list.left || type != HOST_NAME || !text.left ||
	    text.left >= HOST_NAME_SIZE || memchr(text.at, '\0', text.left))
		return false;
	*(char *)mempcpy(name, text.at, text.left) = '\0';
	return true;
}

static bool read_hello(struct reader hello, char name[HOST_NAME_SIZE])
{
	take(&hello, VERSION_AND_RANDOM_SIZE);
	take_vector(&hello, 1); /* the session */
	take_vector(&hello, 2); /* the ciphers */
	take_vector(&hello, 1); /* the compressions */

	struct reader extensions = hello.left ? take_vector(&hello, 2) : hello;
	while (extensions.left) {
		const size_t type = take_number(&extensions, 2);
		const struct reader body = take_vector(&extensions, 2);

		if (type == SERVER_NAME && !read_server_name(body, name))
			return false;
	}
	return !extensions.is_short && !hello.left;
}

/* A hello may be split over records at any byte. */
static enum protocol sniff_tls(struct reader stream, char name[HOST_NAME_SIZE])
{
	scoped_buffer handshake = { 0 };

	for (int count = 0; count < RECORDS_MAX; count++) {
		const size_t type = take_number(&stream, 1);

		take(&stream, 2);

		const struct reader record = take_vector(&stream, 2);
		if (record.is_short)
			return PROTOCOL_TLS_BEGUN;
		if (type != HANDSHAKE || !record.left)
			break;
		buffer_append(&handshake, record.at, record.left);

		struct reader message = { .at = handshake.bytes, .left = handshake.len };
		if (take_number(&message, 1) != CLIENT_HELLO)
			break;

		const struct reader hello = take_vector(&message, 3);
		if (!hello.is_short)
			return read_hello(hello, name) ? PROTOCOL_TLS : PROTOCOL_BROKEN_TLS;
	}
	return PROTOCOL_BROKEN_TLS;
}

/* Waits for more only after what looks like a method, since other clients may await a reply. */
static enum protocol sniff_text(const uint8_t *bytes, size_t len)
{
	struct first_line line = { 0 };
	size_t at = 0;

	if (first_line_is_http(&line, bytes, len))
		return PROTOCOL_HTTP;
	while (at < len && (isupper(bytes[at]) || bytes[at] == '-'))
		at++;
	return !line.has_ended && (at == len || (at && bytes[at] == ' ')) ? PROTOCOL_UNDECIDED :
									    PROTOCOL_OTHER;
}

/* Servers ignore a first record's version, and skip an alert before the hello. */
static bool looks_like_tls(const uint8_t *bytes, size_t len)
{
	enum { AT_VERSION = 1, AT_LENGTH = 3, AT_CONTENT = 5 };

	if (bytes[0] < FIRST_RECORD_TYPE || bytes[0] > LAST_RECORD_TYPE)
		return false;
	if (len <= AT_CONTENT || bytes[AT_VERSION] == MAJOR_VERSION)
		return true;
	if (bytes[0] == HANDSHAKE)
		return bytes[AT_CONTENT] == CLIENT_HELLO;
	return bytes[0] == ALERT && memcmp(bytes + AT_LENGTH, "\0\2", 2) == 0;
}

enum protocol sniff(const uint8_t *bytes, size_t len, char server_name[HOST_NAME_SIZE])
{
	enum protocol protocol;

	*server_name = '\0';
	if (len && looks_like_tls(bytes, len))
		protocol = sniff_tls((struct reader){ .at = bytes, .left = len }, server_name);
	else
		protocol = sniff_text(bytes, len);
	if (len >= SNIFF_MAX && protocol == PROTOCOL_TLS_BEGUN)
		return PROTOCOL_BROKEN_TLS;
	return len >= SNIFF_MAX && protocol == PROTOCOL_UNDECIDED ? PROTOCOL_OTHER : protocol;
}

bool first_line_is_http(struct first_line *line, const uint8_t *bytes, size_t len)
{
	static const char version[] = " http/";

	for (size_t at = 0; at < len && !line->has_ended; at++) {
		const int next = isspace(bytes[at]) ? ' ' : tolower(bytes[at]);

		line->has_ended = !next || (line->has_begun ? bytes[at] == '\n' :
							      strchr("{[<", next) != NULL);
		line->has_begun |= next != ' ';
		line->matched = next == version[line->matched] ? line->matched + 1 : next == ' ';
		if (line->matched == strlen(version))
			return line->has_ended = true;
	}
	return false;
}
