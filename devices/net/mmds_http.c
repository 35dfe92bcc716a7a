/* Answers the guest's requests for metadata, as EC2's service does. */
#include <string.h>

#include "base/metrics.h"
#include "base/net/http.h"
#include "base/text.h"
#include "devices/net/mmds.h"

#define TOKEN_PATH "/latest/api/token"
#define TOKEN_TTL_MAX_S 21600

struct exchange {
	const struct mmds *mmds;
	const char *bytes;
	struct http_head head;
	struct buffer headers, body; /* of the reply */
	bool is_json;
};

static int refuse(struct exchange *x, int status, const char *text)
{
	buffer_printf(&x->body, "%s", text);
	return status;
}

/* Firecracker's name for a header and EC2's both work. Returns the one that was used, or NULL. */
static const char *find_either(const struct exchange *x, const char *name, const char *ec2_name,
			       struct http_text *value)
{
	if (http_find_header(x->bytes, &x->head, name, value))
		return name;
	return http_find_header(x->bytes, &x->head, ec2_name, value) ? ec2_name : NULL;
}

static bool is_token_path(const char *path)
{
	const char *wanted = TOKEN_PATH;

	for (; *wanted && *path == *wanted; wanted++)
		path += *path == '/' ? strspn(path, "/") : 1;
	return !*wanted && !*path;
}

static int issue_token(struct exchange *x)
{
	char token[MMDS_TOKEN_LEN + 1];
	struct http_text value;
	uint64_t seconds;

	/* A proxy in the guest could be made to fetch a token for someone outside. */
	if (http_find_header(x->bytes, &x->head, "X-Forwarded-For", &value))
		return refuse(x, 400, "Issue a token: X-Forwarded-For is set; ask directly.");
	if (!is_token_path(x->head.path))
		return refuse(x, 404, "Only " TOKEN_PATH " takes PUT.");

	const char *name = find_either(x, "X-metadata-token-ttl-seconds",
				       "X-aws-ec2-metadata-token-ttl-seconds", &value);
	if (!name || !parse_u64(value.at, value.len, TOKEN_TTL_MAX_S, &seconds) || seconds == 0)
		return refuse(x, 400,
			      "Issue a token: set X-metadata-token-ttl-seconds, from 1 to 21600.");
	mmds_token_make(&x->mmds->key, monotonic_ns() + seconds * NS_PER_S, token);
	buffer_printf(&x->headers, "%s: %u\r\n", name, (unsigned)seconds);
	buffer_append(&x->body, token, MMDS_TOKEN_LEN);
	return 200;
}

static bool has_valid_token(const struct exchange *x)
{
	struct http_text token;

	if (!find_either(x, "X-metadata-token", "X-aws-ec2-metadata-token", &token)) {
		metric_count(&metrics.mmds.rx_no_token);
		return false;
	}
	if (mmds_token_is_valid(&x->mmds->key, token.at, token.len, monotonic_ns()))
		return true;
	metric_count(&metrics.mmds.rx_invalid_token);
	return false;
}

static int compare_names(const void *a, const void *b)
{
	return strcmp(*(const char *const *)a, *(const char *const *)b);
}

static void list_members(json_t *object, struct buffer *out)
{
	scoped_heap const char **names = xzalloc(json_object_size(object) * sizeof(*names));
	size_t count = 0;
	const char *name;
	json_t *value;

	json_object_foreach(object, name, value)
		names[count++] = name;
	qsort(names, count, sizeof(*names), compare_names);
	for (size_t i = 0; i < count; i++)
		buffer_printf(out, "%s%s%s", i ? "\n" : "", names[i],
			      json_is_object(json_object_get(object, names[i])) ? "/" : "");
}

static int append_text(const char *text, size_t len, void *buffer)
{
	buffer_append(buffer, text, len);
	return 0;
}

static int read_metadata(struct exchange *x)
{
	const size_t flags = JSON_COMPACT | JSON_SORT_KEYS | JSON_ENCODE_ANY;
	json_t *value = mmds_find(x->mmds, x->head.path);
	struct http_text accept;

	if (!has_valid_token(x) && x->mmds->version == MMDS_V2)
		return refuse(x, 401,
			      "Read metadata: X-metadata-token is missing, wrong or expired; "
			      "get one from PUT " TOKEN_PATH ".");
	if (!value)
		return refuse(x, 404, "Read metadata: there is none at this path.");

	const bool wants_json = http_find_header(x->bytes, &x->head, "Accept", &accept) &&
				http_text_equals(accept, "application/json");
	if (wants_json && !x->mmds->imds_compat)
		json_dump_callback(value, append_text, &x->body, flags);
	else if (json_is_object(value))
		list_members(value, &x->body);
	else if (json_is_string(value))
		buffer_append(&x->body, json_string_value(value), json_string_length(value));
	else
		return refuse(x, 501, "Read metadata: only objects and strings have a text form.");
	x->is_json = wants_json;
	return 200;
}

static int handle(struct exchange *x)
{
	if (x->head.method == HTTP_GET)
		return read_metadata(x);
	if (x->head.method == HTTP_PUT)
		return issue_token(x);
	buffer_printf(&x->headers, "Allow: GET, PUT\r\n");
	return refuse(x, 405, "The guest cannot change metadata.");
}

int mmds_answer(const struct mmds *mmds, const char *bytes, size_t len, struct buffer *reply)
{
	struct exchange x = { .mmds = mmds, .bytes = bytes };
	struct err e;
	int parsed = http_parse_head(bytes, len, MMDS_REQUEST_MAX, &x.head, &e);

	if (parsed == 0 || (parsed > 0 && len < x.head.len + x.head.body_len)) {
		if (len < MMDS_REQUEST_MAX)
			return 0;
		parsed = fail(&e, "the request is over %d bytes; shorten it", MMDS_REQUEST_MAX);
	}
	if (parsed < 0)
		text_sanitize(e.text, strlen(e.text));

	const int refusal = x.head.is_unsupported ? 501 : 400;
	const int status = parsed > 0 ? handle(&x) : refuse(&x, refusal, e.text);
	buffer_printf(reply, "HTTP/1.%d %d \r\nServer: Firecracker API\r\nConnection: %s\r\n",
		      !x.head.is_version_1_0, status, parsed > 0 ? "keep-alive" : "close");
	buffer_append(reply, x.headers.bytes, x.headers.len);
	buffer_printf(reply, "Content-Type: %s\r\nContent-Length: %zu\r\n\r\n",
		      x.is_json ? "application/json" : "text/plain", x.body.len);
	buffer_append(reply, x.body.bytes, x.body.len);
	buffer_free(&x.headers);
	buffer_free(&x.body);
	return parsed > 0 ? (int)(x.head.len + x.head.body_len) : -1;
}
