/* An S3 bucket in memory, which takes the place of s3_send() at link time. */
#include "base/base64.h"
#include "tests/unit/service/harness.h"

enum write_fault next_write_fault;
void (*before_next_write)(void);

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static json_t *objects; /* by key: "etag", and the "body" in Base64 */
static struct s3_request delayed;

static json_t *list_keys(const char *prefix)
{
	json_t *keys = json_array(), *unused;
	const char *key;

	json_object_foreach(objects, key, unused) {
		if (has_prefix(key, prefix))
			json_array_append_new(keys, json_string(key));
	}
	return keys;
}

size_t count_objects(const char *prefix)
{
	json_auto_t *keys = list_keys(prefix);

	return json_array_size(keys);
}

static int list(const char *prefix, struct buffer *body)
{
	json_auto_t *keys = list_keys(prefix);

	buffer_printf(body, "<ListBucketResult><IsTruncated>false</IsTruncated>");
	for (size_t i = 0; i < json_array_size(keys); i++)
		buffer_printf(body, "<Key>%s</Key>", text_in(keys, i));
	buffer_printf(body, "</ListBucketResult>");
	return 200;
}

static int put(const struct s3_request *request)
{
	static int version;
	scoped_heap char *body = base64_encode(request->body, request->len);

	json_object_set_new(objects, request->key,
			    json_pack("{ss so}", "body", body, "etag",
				      json_sprintf("%d", ++version)));
	return 200;
}

static int carry_out(const struct s3_request *request, struct buffer *body)
{
	json_t *object = json_object_get(objects, request->key);
	const char *etag = request->condition ? strchr(request->condition, ' ') + 1 : NULL;
	const bool matches = etag && object && strcmp(etag, text_at(object, "etag")) == 0;

	if (request->action == S3_LIST)
		return list(request->key, body);
	if (request->action == S3_WRITE && (!etag || matches || (*etag == '*' && !object)))
		return put(request);
	if (!object) {
		buffer_printf(body, "<Error><Code>NoSuchKey</Code></Error>");
		return 404;
	}
	if (request->action == S3_WRITE)
		return 412;
	if (request->action == S3_REMOVE) {
		json_object_del(objects, request->key);
		return 204;
	}
	ck_assert(base64_decode(text_at(object, "body"), body));
	return matches ? 304 : 200;
}

int deliver_delayed_write(void)
{
	scoped_buffer body = { 0 };

	ck_assert_ptr_nonnull(delayed.key);
	return carry_out(&delayed, &body);
}

static enum write_fault take_fault(const struct s3_request *request)
{
	if (request->action != S3_WRITE || !has_prefix(request->key, OWNERSHIP_RECORDS))
		return WRITE_SUCCEEDS;

	const enum write_fault fault = next_write_fault;
	void (*callback)(void) = before_next_write;
	next_write_fault = WRITE_SUCCEEDS;
	before_next_write = NULL;
	if (callback)
		callback();
	return fault;
}

/* NOLINTBEGIN(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp): the linker's name */
typeof(s3_send) __wrap_s3_send;

int __wrap_s3_send(const struct s3_request *request, struct fetch_response *response, struct err *e)
{
	const enum write_fault fault = take_fault(request);
	int status = 400; /* as from a proxy that still has the request */

	scoped_lock(&lock);
	objects = objects ?: json_object();
	response->body.len = 0;
	if (fault == REQUEST_IS_DELAYED)
		delayed = (struct s3_request){ .action = S3_WRITE,
					       .key = xstrdup(request->key),
					       .condition = xstrdup(request->condition),
					       .body = xstrdup(request->body),
					       .len = request->len };
	else if (fault != REQUEST_IS_LOST)
		status = carry_out(request, &response->body);
	*(char *)buffer_reserve(&response->body, 1) = '\0';
	json_decref(response->headers);
	response->headers = json_pack("{ss}", "etag",
				      text_at(json_object_get(objects, request->key), "etag"));
	if (fault != REQUEST_IS_LOST && fault != RESPONSE_IS_LOST)
		return status;
	err_set(e, ERR_OTHER, ETIMEDOUT, "reach the bucket");
	return -1;
}
/* NOLINTEND(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp) */
