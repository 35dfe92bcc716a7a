#include "base/net/http.h"

#include <string.h>
#include <strings.h>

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

bool http_text_equals(struct http_text slice, const char *text)
{
	return slice.len == strlen(text) && memcmp(slice.at, text, slice.len) == 0;
}

static bool equals_any_case(struct http_text slice, const char *text)
{
	return slice.len == strlen(text) && strncasecmp(slice.at, text, slice.len) == 0;
}

static struct http_text skip(struct http_text slice, size_t count)
{
	return (struct http_text){ .at = slice.at + count, .len = slice.len - count };
}

/* Moves what precedes @separator from @rest into @front, and drops the separator. */
static bool cut(struct http_text *rest, char separator, struct http_text *front)
{
	const char *found = memchr(rest->at, separator, rest->len);

	if (!found)
		return false;
	*front = (struct http_text){ .at = rest->at, .len = found - rest->at };
	*rest = skip(*rest, front->len + 1);
	return true;
}

static struct http_text trim(struct http_text slice)
{
	while (slice.len && (slice.at[0] == ' ' || slice.at[0] == '\t'))
		slice = skip(slice, 1);
	while (slice.len && (slice.at[slice.len - 1] == ' ' || slice.at[slice.len - 1] == '\t'))
		slice.len--;
	return slice;
}

/* Returns 1 with a line, less its CRLF; 0 if the line is not complete; or -1. */
static int next_line(struct http_text *rest, struct http_text *line, struct err *e)
{
	struct http_text window = { .at = rest->at, .len = min_u64(rest->len, HTTP_LINE_MAX) };

	if (!cut(&window, '\n', line)) {
		if (rest->len < HTTP_LINE_MAX)
			return 0;
		return fail(e, "a line is over %d bytes; shorten it", HTTP_LINE_MAX);
	}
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

static int parse_target(struct http_text target, struct http_head *head, struct err *e)
{
	const size_t scheme_len = strlen("http://");
	struct http_text path = target;

	if (target.len > scheme_len && memcmp(target.at, "http://", scheme_len) == 0) {
		path = skip(target, scheme_len);
		while (path.len && path.at[0] != '/')
			path = skip(path, 1);
		if (path.len == 0)
			path = (struct http_text){ .at = "/", .len = 1 };
	}
	if (path.len == 0 || path.at[0] != '/')
		return fail(e, "target '%.*s' has no path; start it with '/'", SHOW(target));
	memcpy(head->path, path.at, path.len);
	head->path[path.len] = '\0';
	return 0;
}

static int parse_request_line(struct http_text line, struct http_head *head, struct err *e)
{
	struct http_text method, target;

	if (!cut(&line, ' ', &method) || !cut(&line, ' ', &target))
		return fail(e, "the request line is malformed; send 'METHOD /path HTTP/1.1'");
	head->is_version_1_0 = http_text_equals(line, "HTTP/1.0");
	head->is_unsupported = true;
	if (!head->is_version_1_0 && !http_text_equals(line, "HTTP/1.1"))
		return fail(e, "version '%.*s' is not supported; use HTTP/1.1", SHOW(line));
	for (size_t i = 0; i < ARRAY_SIZE(method_names); i++) {
		if (http_text_equals(method, method_names[i])) {
			head->method = i;
			head->is_unsupported = false;
			return parse_target(target, head, e);
		}
	}
	return fail(e, "method '%.*s' is not supported; use GET, PUT, PATCH or DELETE",
		    SHOW(method));
}

static int parse_header(struct http_text line, size_t body_max, struct http_head *head,
			bool *has_length, struct err *e)
{
	struct http_text name;
	uint64_t len;

	if (!cut(&line, ':', &name) || name.len == 0)
		return fail(e, "a header is malformed; send 'Name: value'");

	struct http_text value = trim(line);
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
	struct http_text rest = { .at = bytes, .len = min_u64(len, HTTP_HEAD_MAX) };
	bool has_request_line = false, has_length = false;
	struct http_text line;
	int result;

	head->body_len = 0;
	head->expects_continue = head->is_version_1_0 = head->is_unsupported = false;
	while ((result = next_line(&rest, &line, e)) > 0) {
		if (line.len == 0 && has_request_line) {
			head->len = rest.at - bytes;
			return 1;
		}
		if (line.len == 0) /* RFC 9112 allows empty lines before a request */
			continue;
		if (has_request_line)
			result = parse_header(line, body_max, head, &has_length, e);
		else
			result = parse_request_line(line, head, e);
		if (result < 0)
			return -1;
		has_request_line = true;
	}
	if (result == 0 && len >= HTTP_HEAD_MAX)
		return fail(e, "the headers are over %d bytes; send fewer", HTTP_HEAD_MAX);
	return result;
}

bool http_find_header(const char *bytes, const struct http_head *head, const char *name,
		      struct http_text *value)
{
	struct http_text rest = { .at = bytes, .len = head->len }, line, found;

	/* What precedes a colon in the request line has a space in it, and so is no name. */
	while (cut(&rest, '\n', &line)) {
		line.len--;
		if (cut(&line, ':', &found) && equals_any_case(trim(found), name)) {
			*value = trim(line);
			return true;
		}
	}
	return false;
}
