/* The sources in AWS's usual credential chain. */
#pragma once

#include "service/fleet/bucket/aws.h"

/* Returns 1 with new @credentials, or 0 if this source is not set up here. */
typedef int credential_source_fn(json_t **credentials, struct err *e);

credential_source_fn credentials_from_environment;
credential_source_fn credentials_from_web_identity;
credential_source_fn credentials_from_profile;
credential_source_fn credentials_from_container;
credential_source_fn credentials_from_instance;
