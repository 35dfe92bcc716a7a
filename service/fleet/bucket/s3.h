/* One request to the fleet's bucket, and what its failure means to the operator. */
#pragma once

#include "service/fleet/bucket/http_client.h"

#define BUCKET_VARIABLE "WICK_BUCKET"
#define OBJECT_MAX (64 * MiB)

/* Reads the environment and finds credentials, but sends nothing to the bucket. */
must_check int bucket_open(struct err *e);
const char *bucket_url(void);

enum s3_action { S3_READ, S3_FIND, S3_WRITE, S3_REMOVE, S3_LIST };

struct s3_request {
	enum s3_action action;
	const char *key;       /* for a listing, the prefix */
	const char *query;     /* only for a listing */
	const char *condition; /* a header; or NULL */
	const void *body;
	size_t len;
};

/* Returns the status. Retries as aws_send() does, and with new credentials after a refusal. */
must_check int s3_send(const struct s3_request *request, struct fetch_response *response,
		       struct err *e);
/* Fails with the cause of an unwanted result of s3_send(), and the remedy. */
int s3_explain(const struct s3_request *request, int status, const struct fetch_response *response,
	       struct err *e);
