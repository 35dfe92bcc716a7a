#include "service/fleet/bucket/xml.h"

#include <expat.h>

struct parsing {
	json_t *elements;
	struct buffer text;
};

static void on_start(void *context, const char *name, const char **attributes)
{
	struct parsing *parsing = context;

	parsing->text.len = 0;
}

static void on_text(void *context, const char *text, int len)
{
	struct parsing *parsing = context;

	buffer_append(&parsing->text, text, len);
}

static void on_end(void *context, const char *name)
{
	struct parsing *parsing = context;

	if (!json_object_get(parsing->elements, name))
		json_object_set_new(parsing->elements, name, json_array());
	json_array_append_new(json_object_get(parsing->elements, name),
			      json_stringn((char *)parsing->text.bytes ?: "", parsing->text.len));
	parsing->text.len = 0;
}

json_t *xml_parse(const struct buffer *text)
{
	json_auto_t *elements = json_object();
	struct parsing parsing = { .elements = elements };
	XML_Parser parser = XML_ParserCreate(NULL);

	XML_SetUserData(parser, &parsing);
	XML_SetElementHandler(parser, on_start, on_end);
	XML_SetCharacterDataHandler(parser, on_text);

	const bool is_whole = XML_Parse(parser, (char *)text->bytes, (int)text->len, true);
	XML_ParserFree(parser);
	buffer_free(&parsing.text);
	return is_whole ? json_incref(elements) : NULL;
}
