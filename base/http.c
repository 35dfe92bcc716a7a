#include "base/http.h"

#include <string.h>
#include <strings.h>

struct slice {
	const char *at;
	size_t len;
};

#define SHOW(slice) (int)min_u64((slice).len, 64), (slice).at

static const char *const method_names[] = {
	[HTTP_GET] = "GET",
	[HTTP_PUT] = "PUT",
	[HTTP_PATCH] = "PATCH",
	[HTTP_DELETE] = "DELETE",
};

const char *http_method_name(enum http_method method)
{
	return method_names[method];
}

static bool equals(struct slice slice, const char *text)
{
	return slice.len == strlen(text) && memcmp(slice.at, text, slice.len) == 0;
}

static bool equals_any_case(struct slice slice, const char *text)
{
	return slice.len == strlen(text) && strncasecmp(slice.at, text, slice.len) == 0;
}

static struct slice skip(struct slice slice, size_t count)
{
	return (struct slice){ slice.at + count, slice.len - count };
}

/* Moves what precedes @separator from @rest into @front, and drops the separator. */
static bool cut(struct slice *rest, char separator, struct slice *front)
{
	const char *found = memchr(rest->at, separator, rest->len);

	if (!found)
		return false;
	*front = (struct slice){ rest->at, found - rest->at };
	*rest = skip(*rest, front->len + 1);
	return true;
}

static struct slice trim(struct slice slice)
{
	while (slice.len && (slice.at[0] == ' ' || slice.at[0] == '\t'))
		slice = skip(slice, 1);
	while (slice.len && (slice.at[slice.len - 1] == ' ' || slice.at[slice.len - 1] == '\t'))
		slice.len--;
	return slice;
}

/* Returns 1 with a line, less its CRLF; 0 if the line is not complete; or -1. */
static int next_line(struct slice *rest, struct slice *line, struct err *e)
{
	struct slice window = { rest->at, min_u64(rest->len, HTTP_LINE_MAX) };

	if (!cut(&window, '\n', line))
		return rest->len < HTTP_LINE_MAX ?
			       0 :
			       fail(e, "a line is over %d bytes; shorten it", HTTP_LINE_MAX);
	*rest = skip(*rest, line->len + 1);
	if (line->len == 0 || line->at[line->len - 1] != '\r')
		return fail(e, "a line ends in a bare LF; end lines with CRLF");
	line->len--;
	for (size_t i = 0; i < line->len; i++) {
		if ((uint8_t)line->at[i] < ' ' && line->at[i] != '\t')
			return fail(e, "a line holds a control character; remove it");
	}
	return 1;
}

static int parse_target(struct slice target, struct http_head *head, struct err *e)
{
	const size_t scheme_len = strlen("http://");
	struct slice path = target;

	if (target.len > scheme_len && memcmp(target.at, "http://", scheme_len) == 0) {
		path = skip(target, scheme_len);
		while (path.len && path.at[0] != '/')
			path = skip(path, 1);
	}
	if (path.len == 0 || path.at[0] != '/')
		return fail(e, "target '%.*s' has no path; start it with '/'", SHOW(target));
	memcpy(head->path, path.at, path.len);
	head->path[path.len] = '\0';
	return 0;
}

static int parse_request_line(struct slice line, struct http_head *head, struct err *e)
{
	struct slice method, target;

	if (!cut(&line, ' ', &method) || !cut(&line, ' ', &target))
		return fail(e, "the request line is malformed; send 'METHOD /path HTTP/1.1'");
	if (!equals(line, "HTTP/1.1") && !equals(line, "HTTP/1.0"))
		return fail(e, "version '%.*s' is not supported; use HTTP/1.1", SHOW(line));
	for (size_t i = 0; i < ARRAY_SIZE(method_names); i++) {
		if (equals(method, method_names[i])) {
			head->method = i;
			return parse_target(target, head, e);
		}
	}
	return fail(e, "method '%.*s' is not supported; use GET, PUT, PATCH or DELETE",
		    SHOW(method));
}

static int parse_header(struct slice line, size_t body_max, struct http_head *head,
			bool *has_length, struct err *e)
{
	struct slice name;
	uint64_t len;

	if (!cut(&line, ':', &name) || name.len == 0)
		return fail(e, "a header is malformed; send 'Name: value'");

	struct slice value = trim(line);
	name = trim(name);
	if (equals_any_case(name, "Content-Length")) {
		if (!parse_u64(value.at, value.len, body_max, &len))
			return fail(e, "Content-Length '%.*s' is invalid; send 0 to %zu bytes",
				    SHOW(value), body_max);
		if (*has_length && len != head->body_len)
			return fail(e, "two Content-Length headers differ; send one");
		head->body_len = len;
		*has_length = true;
	} else if (equals_any_case(name, "Transfer-Encoding") &&
		   !equals_any_case(value, "identity")) {
		return fail(e, "Transfer-Encoding is not supported; send Content-Length");
	} else if (equals_any_case(name, "Expect")) {
		head->expects_continue = equals_any_case(value, "100-continue");
	}
	return 0;
}

int http_parse_head(const char *bytes, size_t len, size_t body_max, struct http_head *head,
		    struct err *e)
{
	struct slice rest = { bytes, min_u64(len, HTTP_HEAD_MAX) };
	bool has_request_line = false, has_length = false;
	struct slice line;
	int result;

	head->body_len = 0;
	head->expects_continue = false;
	while ((result = next_line(&rest, &line, e)) > 0) {
		if (line.len == 0 && has_request_line) {
			head->len = rest.at - bytes;
			return 1;
		}
		if (line.len == 0) /* RFC 9112 allows empty lines before a request */
			continue;
		if ((has_request_line ? parse_header(line, body_max, head, &has_length, e) :
					parse_request_line(line, head, e)) < 0)
			return -1;
		has_request_line = true;
	}
	if (result == 0 && len >= HTTP_HEAD_MAX)
		return fail(e, "the headers are over %d bytes; send fewer", HTTP_HEAD_MAX);
	return result;
}
