#include "service/fleet/bucket/s3.h"

#include "base/text.h"
#include "service/fleet/bucket/aws.h"
#include "service/fleet/bucket/aws_config.h"
#include "service/fleet/bucket/credentials.h"
#include "service/fleet/bucket/xml.h"

#define SILENCE_MAX_S 20
#define READ_PERMISSIONS "s3:GetObject on its objects, and s3:ListBucket on the bucket"

static const struct {
	const char *method, *verb, *permission;
} actions[] = {
	[S3_READ] = { "GET", "read", READ_PERMISSIONS },
	[S3_FIND] = { "HEAD", "find", READ_PERMISSIONS },
	[S3_WRITE] = { "PUT", "write", "s3:PutObject on its objects" },
	[S3_REMOVE] = { "DELETE", "remove", "s3:DeleteObject on its objects" },
	[S3_LIST] = { "GET", "list", "s3:ListBucket on the bucket" },
};

static char *url, *region;

int bucket_open(struct err *e)
{
	const char *given = getenv_or_null(BUCKET_VARIABLE) ?: "";

	if ((!has_prefix(given, "http://") && !has_prefix(given, "https://")) ||
	    strpbrk(given, "@?# \t\r\n"))
		return fail(e, BUCKET_VARIABLE " is missing or invalid; set it to a URL such as "
					       "https://HOST/BUCKET, with no credentials in it");
	url = xasprintf("%.*s", (int)strlen(given) - (given[strlen(given) - 1] == '/'), given);
	region = aws_region();
	if (!is_alnum_or(region, "._-"))
		return fail(e, "the bucket's region has other characters than letters, digits and "
			       "._-; set AWS_REGION to a name such as eu-west-1");
	return credentials_open(e);
}

const char *bucket_url(void)
{
	return url;
}

/* The body need not be signed: all that we store authenticates itself. */
static int send_as(json_t *credentials, const struct s3_request *request,
		   struct fetch_response *response, struct err *e)
{
	const char *headers[4] = { "x-amz-content-sha256: UNSIGNED-PAYLOAD" }, **next = headers + 1;
	scoped_heap char *whole = request->query ? xasprintf("%s/?%s", url, request->query) :
						   xasprintf("%s/%s", url, request->key);

	if (request->body)
		*next++ = "Content-Type: application/octet-stream";
	*next = request->condition;

	const struct fetch_request fetch = {
		.method = actions[request->action].method,
		.url = whole,
		.headers = headers,
		.body = request->body,
		.body_len = request->len,
		.response_max = OBJECT_MAX,
		.silence_max_s = SILENCE_MAX_S,
	};
	const struct aws_signer signer = { .service = "s3",
					   .region = region,
					   .credentials = credentials };
	const int status = aws_send(&fetch, &signer, response, e);
	if (status < 0)
		return fail(e, "%.300s; check that it can be reached", e->text);
	return status;
}

static bool has_expired(const struct fetch_response *response)
{
	return aws_error_is(response, NAMES("ExpiredToken", "TokenRefreshRequired"));
}

static bool refuses_credentials(int status, const struct fetch_response *response)
{
	return status == 401 || status == 403 ||
	       (status == 400 &&
		(has_expired(response) || aws_error_is(response, NAMES("InvalidToken"))));
}

int s3_send(const struct s3_request *request, struct fetch_response *response, struct err *e)
{
	json_auto_t *credentials = credentials_get();
	const int status = send_as(credentials, request, response, e);

	if (!refuses_credentials(status, response))
		return status;

	const int has_others = credentials_replace(credentials, e);
	if (has_others < 0) {
		json_auto_t *xml = xml_parse(&response->body);

		return wrap(e, "it answers %d %.60s, and the credentials cannot be renewed", status,
			    xml_text(xml, "Code"));
	}
	if (!has_others)
		return status;

	json_auto_t *others = credentials_get();
	return send_as(others, request, response, e);
}

/* Returns NULL if the region is not the trouble. */
static char *advise_on_region(int status, const struct fetch_response *response, json_t *xml)
{
	const char *actual = text_or_null_at(response->headers, "x-amz-bucket-region") ?:
				     xml_text(xml, "Region");
	const char *endpoint = xml_text(xml, "Endpoint");
	const bool differs = *actual && strcmp(actual, region) != 0;

	if (status / 100 == 3)
		return xasprintf("the bucket is in another region; give its endpoint%s%.200s "
				 "in " BUCKET_VARIABLE ", and set AWS_REGION%s%.60s",
				 *endpoint ? " " : "", endpoint, *actual ? "=" : "", actual);
	if (!aws_error_is(response,
			  NAMES("AuthorizationHeaderMalformed", "InvalidRegion",
				"InvalidRegionName", "IllegalLocationConstraintException")))
		return NULL;
	if (differs)
		return xasprintf("the bucket is not in the region %s; set AWS_REGION=%.60s", region,
				 actual);
	return xasprintf("it says \"%.300s\"; check AWS_REGION, which is taken to be %s",
			 xml_text(xml, "Message"), region);
}

/* Returns NULL if the credentials are not the trouble. */
static char *advise_on_access(const struct s3_request *request, int status,
			      const struct fetch_response *response)
{
	if (!refuses_credentials(status, response))
		return NULL;

	json_auto_t *credentials = credentials_get();
	const char *origin = text_at(credentials, CREDENTIAL_ORIGIN);
	if (has_expired(response))
		return xasprintf("the session token from %s has expired; renew it", origin);
	if (aws_error_is(response, NAMES("RequestTimeTooSkewed")))
		return xstrdup("this machine's clock is wrong; set it");
	if (aws_error_is(response, NAMES("SignatureDoesNotMatch")))
		return xasprintf("the secret key from %s is wrong; mend it", origin);
	if (status != 403 || aws_error_is(response, NAMES("InvalidAccessKeyId", "InvalidToken")))
		return xasprintf(
			"it does not know the access key or session token from %s; mend that",
			origin);
	return xasprintf("grant the credentials from %s the permission %s", origin,
			 actions[request->action].permission);
}

static char *advise_otherwise(const struct s3_request *request, int status,
			      const struct fetch_response *response, json_t *xml)
{
	if (aws_error_is(response, NAMES("NoSuchBucket")))
		return xstrdup("create the bucket, or mend " BUCKET_VARIABLE);
	/* A store takes a listing of BUCKET/PREFIX for a read of the object PREFIX/. */
	if (request->action == S3_LIST && (status == 200 || status == 404))
		return xstrdup("that is no listing; " BUCKET_VARIABLE
			       " must name a whole bucket, as in "
			       "https://HOST/BUCKET, with no prefix after it");
	if (request->condition &&
	    (status == 501 || aws_error_is(response, NAMES("NotImplemented"))))
		return xstrdup("use a store that has conditional writes");
	if (request->condition && (status == 409 || status == 412))
		return xstrdup("others keep changing it; try again");
	if (status == 429 || aws_error_is(response, NAMES("SlowDown")))
		return xstrdup("it keeps throttling requests; try again later");
	if (aws_is_transient(status, response))
		return xstrdup("it keeps failing; try again later");
	if (*xml_text(xml, "Message"))
		return xasprintf("it says \"%.300s\"", xml_text(xml, "Message"));
	return xstrdup("check that " BUCKET_VARIABLE " leads to an S3 store");
}

int s3_explain(const struct s3_request *request, int status, const struct fetch_response *response,
	       struct err *e)
{
	if (status >= 0) {
		json_auto_t *xml = xml_parse(&response->body);
		const char *code = xml_text(xml, "Code");
		scoped_heap char *advice = advise_on_region(status, response, xml);

		if (!advice)
			advice = advise_on_access(request, status, response);
		if (!advice)
			advice = advise_otherwise(request, status, response, xml);
		(void)fail(e, "it answers %d%s%.60s; %s", status, *code ? " " : "", code, advice);
	}
	err_prefix(e, "%s %s in the bucket %s", actions[request->action].verb, request->key, url);
	text_sanitize(e->text, strlen(e->text));
	return reclassify(e, ERR_UNAVAILABLE);
}
