/* Parses the small, flat XML replies of S3 and STS. */
#pragma once

#include "base/buffer.h"
#include "base/json.h"

/* Returns a list of strings for each element's name; or NULL if @text is no XML. */
json_t *xml_parse(const struct buffer *text);

/* The text of the first element with that name, or an empty one. */
static inline const char *xml_text(json_t *xml, const char *name)
{
	return text_in(json_object_get(xml, name), 0);
}
