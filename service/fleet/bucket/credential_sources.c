#include "service/fleet/bucket/credential_sources.h"

#include <arpa/inet.h>
#include <ctype.h>

#include "base/text.h"
#include "service/fleet/bucket/aws_config.h"
#include "service/fleet/bucket/xml.h"

#define CREDENTIAL_MAX (32 * KiB)
#define RESPONSE_MAX (256 * KiB)
#define SILENCE_MAX_S 10
#define ROLES_MAX 8 /* in a chain of source_profile */

#define CONTAINER_ENDPOINT "http://169.254.170.2"
#define INSTANCE_ENDPOINT "http://169.254.169.254"
#define INSTANCE_ENDPOINT_IPV6 "http://[fd00:ec2::254]"
#define INSTANCE_CONNECT_TIMEOUT_MS 1000L /* since most machines have no such service */

/* Credentials go into headers, where a line break would begin another header. */
static bool fits_header(const char *text)
{
	return !has_control_character(text) && strlen(text) <= CREDENTIAL_MAX;
}

/* Any text may be NULL. */
struct parts {
	const char *key_id, *secret, *token, *expiry;
};

static int make_credentials(json_t **credentials, struct parts parts, const char *origin,
			    struct err *e)
{
	const char *names[] = { CREDENTIAL_KEY_ID, CREDENTIAL_SECRET, CREDENTIAL_TOKEN,
				CREDENTIAL_EXPIRY, CREDENTIAL_ORIGIN };
	const char *values[] = { parts.key_id, parts.secret, parts.token, parts.expiry, origin };
	json_auto_t *json = json_object();

	for (size_t i = 0; i < ARRAY_SIZE(names); i++) {
		if (!values[i] || !*values[i])
			continue;
		if (!fits_header(values[i]))
			return fail(e,
				    "get credentials from %s: the %s has a line break or another "
				    "control character, or is over 32 KiB; mend it",
				    origin, names[i]);
		json_object_set_new(json, names[i], json_string_nocheck(values[i]));
	}
	if (!json_object_get(json, CREDENTIAL_KEY_ID) || !json_object_get(json, CREDENTIAL_SECRET))
		return fail(e, "get credentials from %s: the %s is missing; give both parts",
			    origin,
			    json_object_get(json, CREDENTIAL_KEY_ID) ? "secret access key" :
								       "access key's id");
	*credentials = json_incref(json);
	return 1;
}

/* The issuer replaces the file before the token expires, so it is read for each use. */
static char *read_token(const char *path, struct err *e)
{
	scoped_buffer content = { 0 };

	if (file_read_at(AT_FDCWD, path, CREDENTIAL_MAX, &content) < 0) {
		(void)fail_errno(e, "read the token in %s", path);
		return NULL;
	}
	while (content.len && isspace(content.bytes[content.len - 1]))
		content.len--;
	return xasprintf("%.*s", (int)content.len, (char *)content.bytes);
}

int credentials_from_environment(json_t **credentials, struct err *e)
{
	const struct parts parts = {
		.key_id = getenv_or_null("AWS_ACCESS_KEY_ID"),
		.secret = getenv_or_null("AWS_SECRET_ACCESS_KEY"),
		.token = getenv_or_null("AWS_SESSION_TOKEN"),
	};

	if (!parts.key_id && !parts.secret)
		return 0;
	return make_credentials(credentials, parts, "AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY",
				e);
}

/* A role is assumed with either a web identity's token or other credentials. */
struct role {
	const char *arn, *session_name, *external_id, *duration_s;
	const char *token_file;
	json_t *source;
};

static char *sts_url(const char *region)
{
	const char *given = getenv_or_null("AWS_ENDPOINT_URL_STS") ?:
				    getenv_or_null("AWS_ENDPOINT_URL");

	if (given)
		return xstrdup(given);
	return xasprintf("https://sts.%s.amazonaws.com%s/", region,
			 has_prefix(region, "cn-") ? ".cn" : "");
}

static int write_sts_form(struct buffer *form, const struct role *role, struct err *e)
{
	scoped_heap char *token = role->token_file ? read_token(role->token_file, e) : NULL;

	if (role->token_file && !token)
		return -1;
	aws_add_parameter(form, "Action", token ? "AssumeRoleWithWebIdentity" : "AssumeRole");
	aws_add_parameter(form, "Version", "2011-06-15");
	aws_add_parameter(form, "RoleArn", role->arn);
	aws_add_parameter(form, "RoleSessionName", role->session_name ?: "wick");
	aws_add_parameter(form, "DurationSeconds", role->duration_s);
	aws_add_parameter(form, token ? "WebIdentityToken" : "ExternalId",
			  token ?: role->external_id);
	return 0;
}

static int assume_role(json_t **credentials, const struct role *role, struct err *e)
{
	scoped_heap char *region = aws_region(), *url = sts_url(region);
	scoped_heap char *origin = xasprintf("the role %s", role->arn);
	scoped_buffer form = { 0 };

	if (write_sts_form(&form, role, e) < 0)
		return wrap(e, "assume %s", origin);

	const struct fetch_request request = {
		.method = "POST",
		.url = url,
		.headers = NAMES("Content-Type: application/x-www-form-urlencoded"),
		.body = form.bytes,
		.body_len = form.len,
		.response_max = RESPONSE_MAX,
		.silence_max_s = SILENCE_MAX_S,
	};
	const struct aws_signer signer = { .service = "sts",
					   .region = region,
					   .credentials = role->source };
	scoped_response response = { 0 };
	const int status = aws_send(&request, role->source ? &signer : NULL, &response, e);
	if (status < 0)
		return wrap(e, "assume %s at %s", origin, url);

	json_auto_t *xml = xml_parse(&response.body);
	if (status != 200) {
		err_set(e, ERR_OTHER, 0,
			"assume %s at %s: it answers %d %.60s (%.300s); check the role's trust "
			"policy",
			origin, url, status, xml_text(xml, "Code"), xml_text(xml, "Message"));
		text_sanitize(e->text, strlen(e->text));
		return -1;
	}

	const struct parts parts = {
		.key_id = xml_text(xml, "AccessKeyId"),
		.secret = xml_text(xml, "SecretAccessKey"),
		.token = xml_text(xml, "SessionToken"),
		.expiry = xml_text(xml, "Expiration"),
	};
	return make_credentials(credentials, parts, origin, e);
}

int credentials_from_web_identity(json_t **credentials, struct err *e)
{
	const struct role role = {
		.arn = getenv_or_null("AWS_ROLE_ARN"),
		.session_name = getenv_or_null("AWS_ROLE_SESSION_NAME"),
		.token_file = getenv_or_null("AWS_WEB_IDENTITY_TOKEN_FILE"),
	};

	if (!role.token_file)
		return 0;
	if (!role.arn)
		return fail(e,
			    "AWS_WEB_IDENTITY_TOKEN_FILE is set without a role; set AWS_ROLE_ARN");
	return assume_role(credentials, &role, e);
}

static int read_keys(json_t **credentials, json_t *profile, const char *name, struct err *e)
{
	scoped_heap char *origin = xasprintf("the profile '%s'", name);
	const struct parts parts = {
		.key_id = text_or_null_at(profile, "aws_access_key_id"),
		.secret = text_or_null_at(profile, "aws_secret_access_key"),
		.token = text_or_null_at(profile, "aws_session_token"),
	};

	if (parts.key_id || parts.secret)
		return make_credentials(credentials, parts, origin, e);

	/* Going on down the chain would act as someone whom the user has not chosen. */
	for (const char *const *key = NAMES("credential_process", "sso_session", "sso_start_url");
	     *key; key++) {
		if (json_object_get(profile, *key))
			return fail(
				e,
				"%s has %s, which Wick does not support; set the variables that "
				"'aws configure export-credentials --format env' prints",
				origin, *key);
	}
	return 0;
}

static int read_named_source(json_t **credentials, const char *source, struct err *e)
{
	if (strcmp(source, "Environment") == 0)
		return credentials_from_environment(credentials, e);
	if (strcmp(source, "EcsContainer") == 0)
		return credentials_from_container(credentials, e);
	if (strcmp(source, "Ec2InstanceMetadata") == 0)
		return credentials_from_instance(credentials, e);
	return 0;
}

/* NOLINTNEXTLINE(misc-no-recursion): ROLES_MAX bounds it */
static int read_profile(json_t **credentials, json_t *profiles, const char *name, int depth,
			struct err *e)
{
	json_t *profile = json_object_get(profiles, name);
	struct role role = {
		.arn = text_or_null_at(profile, "role_arn"),
		.session_name = text_or_null_at(profile, "role_session_name"),
		.external_id = text_or_null_at(profile, "external_id"),
		.duration_s = text_or_null_at(profile, "duration_seconds"),
		.token_file = text_or_null_at(profile, "web_identity_token_file"),
	};

	/* As a source, a profile gives its keys if it has any. So it can be its own source. */
	if (!role.arn || (depth > 0 && json_object_get(profile, "aws_access_key_id")))
		return read_keys(credentials, profile, name, e);
	if (role.token_file)
		return assume_role(credentials, &role, e);
	if (depth == ROLES_MAX)
		return fail(e,
			    "the profile '%s' is in a loop of source_profile, or a chain of over "
			    "%d; shorten that",
			    name, ROLES_MAX);

	const char *parent = text_or_null_at(profile, "source_profile");
	json_auto_t *source = NULL;
	const int found = parent ? read_profile(&source, profiles, parent, depth + 1, e) :
				   read_named_source(&source, text_at(profile, "credential_source"),
						     e);
	if (found < 0)
		return -1;
	if (!found)
		return fail(
			e,
			"the profile '%s' has no credentials to assume its role with; check its "
			"source_profile or credential_source",
			name);
	role.source = source;
	return assume_role(credentials, &role, e);
}

int credentials_from_profile(json_t **credentials, struct err *e)
{
	json_auto_t *profiles = aws_config_read(e);
	const char *name = aws_profile_name();

	if (!profiles)
		return -1;
	if (!json_object_get(profiles, name) && strcmp(name, "default") != 0)
		return fail(e, "AWS's shared files have no profile '%s'; check AWS_PROFILE", name);
	return read_profile(credentials, profiles, name, 0, e);
}

/* A proxy would see the credentials, or fetch those of its own machine. */
static void bypass_proxy(CURL *curl, const void *unused)
{
	curl_easy_setopt(curl, CURLOPT_NOPROXY, "*");
}

static int fetch_metadata(const char *url, const char *header, struct fetch_response *response,
			  struct err *e)
{
	const struct fetch_request request = {
		.method = "GET",
		.url = url,
		.extra_header = header,
		.response_max = RESPONSE_MAX,
		.silence_max_s = SILENCE_MAX_S,
		.configure = bypass_proxy,
	};
	const int status = aws_send(&request, NULL, response, e);

	if (status < 0)
		return wrap(e, "get credentials from %s", url);
	if (status != 200)
		return fail(e,
			    "get credentials from %s: it answers %d; check that a role is attached",
			    url, status);
	return 0;
}

/* Containers and instances give the same JSON. */
static int fetch_json(json_t **credentials, const char *url, const char *header, const char *origin,
		      struct err *e)
{
	scoped_response response = { 0 };

	if (fetch_metadata(url, header, &response, e) < 0)
		return -1;

	/* The parser's own message would quote the text. */
	json_auto_t *json = json_parse(response.body.bytes, response.body.len, e);
	if (!json)
		return fail(e, "get credentials from %s: its answer is no JSON; check the URL",
			    url);

	const struct parts parts = {
		.key_id = text_at(json, CREDENTIAL_KEY_ID),
		.secret = text_at(json, CREDENTIAL_SECRET),
		.token = text_at(json, CREDENTIAL_TOKEN),
		.expiry = text_at(json, CREDENTIAL_EXPIRY),
	};
	return make_credentials(credentials, parts, origin, e);
}

/* Loopback, and the addresses of ECS's and EKS's agents. */
static bool is_local_host(const char *host)
{
	struct in_addr address;

	for (const char *const *known = NAMES("localhost", "[::1]", "169.254.170.2",
					      "169.254.170.23", "[fd00:ec2::23]");
	     *known; known++) {
		if (strcmp(host, *known) == 0)
			return true;
	}
	return inet_pton(AF_INET, host, &address) == 1 &&
	       ntohl(address.s_addr) >> IN_CLASSA_NSHIFT == IN_LOOPBACKNET;
}

static bool is_private_channel(const char *url)
{
	CURLU *parsed = curl_url();
	char *host = NULL;
	const bool is_private = curl_url_set(parsed, CURLUPART_URL, url, 0) == CURLUE_OK &&
				curl_url_get(parsed, CURLUPART_HOST, &host, 0) == CURLUE_OK &&
				(has_prefix(url, "https://") || is_local_host(host));

	curl_free(host);
	curl_url_cleanup(parsed);
	return is_private;
}

int credentials_from_container(json_t **credentials, struct err *e)
{
	const char *path = getenv_or_null("AWS_CONTAINER_CREDENTIALS_RELATIVE_URI");
	const char *whole = getenv_or_null("AWS_CONTAINER_CREDENTIALS_FULL_URI");
	const char *token_file = getenv_or_null("AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE");

	if (!path && !whole)
		return 0;

	scoped_heap char *url = path ? xasprintf(CONTAINER_ENDPOINT "%s", path) : xstrdup(whole);
	if (!is_private_channel(url))
		return fail(e,
			    "the container's credentials would come from %.200s unencrypted; give "
			    "AWS_CONTAINER_CREDENTIALS_FULL_URI a URL with https, or on loopback",
			    url);

	scoped_heap char *token =
		token_file ? read_token(token_file, e) :
			     xstrdup(getenv_or_null("AWS_CONTAINER_AUTHORIZATION_TOKEN") ?: "");
	if (!token)
		return -1;
	if (!fits_header(token))
		return fail(e, "the container's authorization token has a line break; mend it");

	scoped_heap char *header = *token ? xasprintf("Authorization: %s", token) : NULL;
	return fetch_json(credentials, url, header, "the container's endpoint", e);
}

static bool variable_is(const char *name, const char *value)
{
	return strcasecmp(getenv_or_null(name) ?: "", value) == 0;
}

static char *instance_url(const char *path)
{
	const char *endpoint = getenv_or_null("AWS_EC2_METADATA_SERVICE_ENDPOINT");

	if (!endpoint)
		endpoint = variable_is("AWS_EC2_METADATA_SERVICE_ENDPOINT_MODE", "IPv6") ?
				   INSTANCE_ENDPOINT_IPV6 :
				   INSTANCE_ENDPOINT;

	const size_t len = strlen(endpoint);
	return xasprintf("%.*s/latest/%s", (int)len - (endpoint[len - 1] == '/'), endpoint, path);
}

static void bypass_proxy_briefly(CURL *curl, const void *unused)
{
	bypass_proxy(curl, unused);
	curl_easy_setopt(curl, CURLOPT_CONNECTTIMEOUT_MS, INSTANCE_CONNECT_TIMEOUT_MS);
}

/* Gives the header for a session of IMDSv2. Returns 0 if the machine has no such service. */
static int begin_instance_session(char **header, struct err *e)
{
	scoped_heap char *url = instance_url("api/token");
	const struct fetch_request request = {
		.method = "PUT",
		.url = url,
		.headers = NAMES("X-aws-ec2-metadata-token-ttl-seconds: 300"),
		.body = "",
		.response_max = CREDENTIAL_MAX,
		.silence_max_s = 1,
		.configure = bypass_proxy_briefly,
	};
	scoped_response response = { 0 };
	int status = http_fetch(&request, &response, e);

	if (status >= 0 && aws_is_transient(status, &response))
		status = aws_send(&request, NULL, &response, e);
	if (status != 200 || !fits_header((char *)response.body.bytes))
		return 0;
	*header = xasprintf("X-aws-ec2-metadata-token: %s", (char *)response.body.bytes);
	return 1;
}

int credentials_from_instance(json_t **credentials, struct err *e)
{
	scoped_heap char *header = NULL;

	if (variable_is("AWS_EC2_METADATA_DISABLED", "true") || !begin_instance_session(&header, e))
		return 0;

	scoped_heap char *roles_url = instance_url("meta-data/iam/security-credentials/");
	scoped_response roles = { 0 };
	if (fetch_metadata(roles_url, header, &roles, e) < 0)
		return -1;

	const char *role = (char *)roles.body.bytes;
	scoped_heap char *url = xasprintf("%s%.*s", roles_url, (int)strcspn(role, "\r\n"), role);
	return fetch_json(credentials, url, header, "the instance's role", e);
}
