#include "service/fleet/bucket.h"

#include <expat.h>

#define ATTEMPTS 3 /* S3 asks its clients to try again after a 500 or 503 */
#define REST_US 200000
#define SILENCE_MAX_S 20
#define HEADERS_MAX 6

static char *url, *signing, *session;
static const char *access_key, *secret_key;

int bucket_open(struct err *e)
{
	const char *given = variable_or_null(BUCKET_VARIABLE) ?: "";
	const char *token = variable_or_null("AWS_SESSION_TOKEN");

	if ((strncmp(given, "http://", 7) != 0 && strncmp(given, "https://", 8) != 0) ||
	    strpbrk(given, "@?# \t\r\n"))
		return fail(e, BUCKET_VARIABLE " is missing or invalid; set it to a URL such as "
					       "https://HOST/BUCKET, with no credentials in it");
	access_key = variable_or_null("AWS_ACCESS_KEY_ID");
	secret_key = variable_or_null("AWS_SECRET_ACCESS_KEY");
	if (!access_key || !secret_key)
		return fail(e, "the bucket needs credentials; set AWS_ACCESS_KEY_ID and "
			       "AWS_SECRET_ACCESS_KEY");
	url = xasprintf("%.*s", (int)strlen(given) - (given[strlen(given) - 1] == '/'), given);
	signing = xasprintf("aws:amz:%s:s3", variable_or_null("AWS_REGION") ?: "us-east-1");
	session = token ? xasprintf("x-amz-security-token: %s", token) : NULL;
	return 0;
}

const char *bucket_url(void)
{
	return url;
}

struct search {
	const char *element;
	json_t *found;
	struct buffer text;
};

static void on_start(void *search, const char *name, const char **attributes)
{
	((struct search *)search)->text.len = 0;
}

static void on_text(void *search, const char *text, int len)
{
	buffer_append(&((struct search *)search)->text, text, len);
}

static void on_end(void *context, const char *name)
{
	struct search *search = context;

	if (strcmp(name, search->element) == 0)
		json_array_append_new(search->found, json_stringn((char *)search->text.bytes ?: "",
								  search->text.len));
}

/* The text of each such element; or NULL if it is no XML. */
static json_t *find_elements(const struct web_answer *answer, const char *element)
{
	json_auto_t *found = json_array();
	struct search search = { element, found };
	XML_Parser parser = XML_ParserCreate(NULL);

	XML_SetUserData(parser, &search);
	XML_SetElementHandler(parser, on_start, on_end);
	XML_SetCharacterDataHandler(parser, on_text);

	const bool is_whole = XML_Parse(parser, (char *)answer->body.bytes, (int)answer->body.len,
					true);
	XML_ParserFree(parser);
	buffer_free(&search.text);
	return is_whole ? json_incref(found) : NULL;
}

static char *find_code(const struct web_answer *answer)
{
	json_auto_t *codes = find_elements(answer, "Code");

	return xstrdup(json_string_value(json_array_get(codes, 0)) ?: "");
}

/* A missing bucket, or another server's 404, must never pass for a missing object. */
static bool lacks_key(int status, const struct web_answer *answer)
{
	scoped_heap char *code = status == 404 ? find_code(answer) : NULL;

	return code && strcmp(code, "NoSuchKey") == 0;
}

static void sign(CURL *curl)
{
	curl_easy_setopt(curl, CURLOPT_AWS_SIGV4, signing);
	curl_easy_setopt(curl, CURLOPT_USERNAME, access_key);
	curl_easy_setopt(curl, CURLOPT_PASSWORD, secret_key);
}

struct operation {
	const char *method, *key, *condition;
	const void *body;
	size_t len;
};

/* The body need not be signed: all that we store authenticates itself. */
static int ask_once(struct operation operation, struct web_answer *answer, struct err *e)
{
	const char *headers[HEADERS_MAX] = { "x-amz-content-sha256: UNSIGNED-PAYLOAD" },
		   **next = headers + 1;
	scoped_heap char *whole = xasprintf("%s/%s", url, operation.key);

	if (operation.body)
		*next++ = "Content-Type: application/octet-stream";
	if (session)
		*next++ = session;
	*next = operation.condition;
	return web_ask(&(struct web_request){ operation.method, whole, headers, operation.body,
					      operation.len, OBJECT_MAX, SILENCE_MAX_S, "ETag",
					      sign },
		       answer, e);
}

static int ask(struct operation operation, struct web_answer *answer, struct err *e)
{
	for (int attempt = 1;; attempt++) {
		const int status = ask_once(operation, answer, e);

		if ((status >= 0 && status < 500) || attempt == ATTEMPTS)
			return status;
		usleep(attempt * REST_US);
	}
}

static int explain(const char *action, const char *key, int status, const struct web_answer *answer,
		   struct err *e)
{
	if (status < 0)
		return refuse(e, 503,
			      "%s %s in the bucket %s: %.300s; check that it can be reached",
			      action, key, url, e->text);

	scoped_heap char *code = find_code(answer);
	return refuse(e, 503, "%s %s in the bucket %s: it answers %d %.100s; %s", action, key, url,
		      status, code,
		      status == 403 ? "check the AWS_ variables and the clock" :
		      status == 404 ? "create the bucket, or mend " BUCKET_VARIABLE :
				      "try again");
}

int bucket_get(const char *key, const char *known, struct web_answer *answer, struct err *e)
{
	scoped_heap char *condition = *known ? xasprintf("If-None-Match: %s", known) : NULL;
	const int status = ask((struct operation){ "GET", key, condition }, answer, e);

	if (status == 200 || status == 304)
		return status == 200 ? OBJECT_FOUND : OBJECT_UNCHANGED;
	return lacks_key(status, answer) ? OBJECT_MISSING : explain("read", key, status, answer, e);
}

int bucket_has(const char *key, struct err *e)
{
	scoped_answer answer = { 0 };
	const int status = ask((struct operation){ "HEAD", key }, &answer, e);

	return status == 200 || status == 404 ? status == 200 :
						explain("find", key, status, &answer, e);
}

int bucket_put(const char *key, const void *bytes, size_t len, struct err *e)
{
	scoped_answer answer = { 0 };
	const int status = ask((struct operation){ "PUT", key, NULL, bytes, len }, &answer, e);

	return status == 200 ? 0 : explain("write", key, status, &answer, e);
}

int bucket_swap(const char *key, char etag[WEB_HEADER_SIZE], const char *text, struct err *e)
{
	scoped_heap char *condition = *etag ? xasprintf("If-Match: %s", etag) :
					      xstrdup("If-None-Match: *");
	scoped_answer answer = { 0 };
	const int status = ask_once((struct operation){ "PUT", key, condition, text, strlen(text) },
				    &answer, e);

	if (status == 200) {
		memcpy(etag, answer.header, WEB_HEADER_SIZE);
		return 1;
	}
	explain("write", key, status, &answer, e);
	if (status < 0 || status >= 500 || status == 409 || status == 412)
		return 0;
	return lacks_key(status, &answer) ? 0 : -1;
}

int bucket_delete(const char *key, struct err *e)
{
	scoped_answer answer = { 0 };
	const int status = ask((struct operation){ "DELETE", key }, &answer, e);

	return status / 100 == 2 || lacks_key(status, &answer) ?
		       0 :
		       explain("remove", key, status, &answer, e);
}

/* Older libcurls sign a query as it is given, so it is in order and encoded as S3 would. */
static char *make_query(const char *prefix, const char *after)
{
	scoped_heap char *key = xasprintf("%s%s", prefix, after);
	char *parts[] = { curl_easy_escape(NULL, prefix, 0), curl_easy_escape(NULL, key, 0) };
	char *query = xasprintf("?list-type=2&prefix=%s%s%s", parts[0],
				*after ? "&start-after=" : "", *after ? parts[1] : "");

	curl_free(parts[0]);
	curl_free(parts[1]);
	return query;
}

json_t *bucket_list_after(const char *prefix, const char *after, struct err *e)
{
	scoped_heap char *query = make_query(prefix, after);
	scoped_answer answer = { 0 };
	const int status = ask((struct operation){ "GET", query }, &answer, e);
	json_auto_t *keys = status == 200 ? find_elements(&answer, "Key") : NULL;
	json_t *key;
	size_t i;

	if (!keys) {
		explain("list", prefix, status, &answer, e);
		return NULL;
	}

	json_t *names = json_array();
	json_array_foreach(keys, i, key) {
		const char *text = json_string_value(key);

		if (strncmp(text, prefix, strlen(prefix)) == 0 &&
		    strcmp(text + strlen(prefix), after) != 0 && text[strlen(prefix)])
			json_array_append_new(names, json_string(text + strlen(prefix)));
	}
	return names;
}

json_t *bucket_list(const char *prefix, struct err *e)
{
	json_auto_t *all = json_array();

	for (;;) {
		json_auto_t *some = bucket_list_after(prefix,
						      text_in(all, json_array_size(all) - 1), e);

		if (!json_array_size(some))
			return some ? json_incref(all) : NULL;
		json_array_extend(all, some);
	}
}
