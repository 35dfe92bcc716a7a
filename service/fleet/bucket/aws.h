/* What requests to S3, STS and the metadata services share: signing and retries. */
#pragma once

#include "service/fleet/bucket/http_client.h"

/*
 * Credentials are a read-only object, with AWS's own names for the members. Only temporary
 * credentials have a token and an expiry, which is in RFC 3339's form.
 */
#define CREDENTIAL_KEY_ID "AccessKeyId"
#define CREDENTIAL_SECRET "SecretAccessKey"
#define CREDENTIAL_TOKEN "Token"
#define CREDENTIAL_EXPIRY "Expiration"
#define CREDENTIAL_ORIGIN "Origin" /* Wick's own: their source, for messages */

struct aws_signer {
	const char *service, *region;
	json_t *credentials;
};

/*
 * Like http_fetch(), but signs the request if there is a @signer, and repeats it with back-off
 * while the server is throttling, failing or out of reach. So the request may take effect more than
 * once.
 */
must_check int aws_send(const struct fetch_request *request, const struct aws_signer *signer,
			struct fetch_response *response, struct err *e);

/* Whether an error's code is one of @codes, which end with NULL. */
bool aws_error_is(const struct fetch_response *response, const char *const *codes);
/* Whether the same request may succeed later. A negative @status means that no answer came. */
bool aws_is_transient(int status, const struct fetch_response *response);

/* Appends NAME=VALUE to a query or a form, and a NUL that is not counted. Skips a NULL @value. */
void aws_add_parameter(struct buffer *to, const char *name, const char *value);
