/*
 * The API. Each part of the input is a config file, if it begins with a brace, or else a request,
 * which goes through the monitor's own parser, router and schemas.
 */
#include "api/routes.h"
#include "tests/fuzz/rig/fuzz.h"
#include "tests/fuzz/rig/mutator.h"
#include "tests/fuzz/rig/request_seeds.h"
#include "vmm/snapshot.h"
#include "vmm/x86_64/cpu_template.h"

#define BODY_MAX 51200
#define METADATA_MAX 1024
#define ROUTES_MAX 64

/* The router gets our copy of the table, in which no handler opens or starts anything. */
extern const struct route real_routes[] __asm__("__real_routes");
struct route safe_routes[ROUTES_MAX] __asm__("__wrap_routes");

static struct api api;

/* Only the configuration is ever read back, so a request's schema need not take null. */
static json_t *print(const struct schema *schema, const void *parsed)
{
	json_t *json = fields_print(schema, parsed), *value;
	const char *name;
	void *next;

	json_object_foreach_safe(json, next, name, value) {
		if (json_is_null(value) && schema != &vm_schema)
			json_object_del(json, name);
	}
	return json;
}

/* What was accepted prints as something that is accepted, and means the same. */
static void check_round_trip(const struct schema *schema, const void *parsed)
{
	scoped_heap void *copy = xzalloc(schema->size);

	fields_copy(schema, copy, parsed);
	json_auto_t *printed = print(schema, copy);
	fields_free(schema, copy);

	scoped_heap void *again = xzalloc(schema->size);
	require_ok(fields_parse(schema, printed, again, &last_error));
	json_auto_t *reprinted = print(schema, again);
	fields_free(schema, again);
	require(json_equal(printed, reprinted));
}

static int check_body(struct call *call, const struct schema *schema)
{
	struct vm_config saved;

	if (schema != &snapshot_load_schema) {
		if (call->body)
			check_round_trip(schema, call->body);
		return 0;
	}
	fields_copy(&vm_schema, &saved, &call->vmm->config);

	const int result = snapshot_override(&saved, call->body, &call->e);
	if (result == 0)
		require_ok(config_check(&saved, &last_error));
	fields_free(&vm_schema, &saved);
	return result;
}

/* The router's choice is known by the action that it names. */
static int handle_safely(struct call *call)
{
	const struct route *route = safe_routes;

	while (route->action != call->action)
		route++;
	return check_body(call, route->schema);
}

static bool only_changes_memory(const struct route *route)
{
	static const char *const paths[] = {
		"",	"version",     "vm/config", "machine-config", "cpu-config",
		"mmds", "mmds/config", "balloon",   "entropy",	      "fs",
	};

	for (size_t i = 0; i < ARRAY_SIZE(paths); i++) {
		if (strcmp(route->path, paths[i]) == 0)
			return true;
	}
	return false;
}

static void copy_routes(void)
{
	require(route_count <= ROUTES_MAX);
	for (size_t i = 0; i < route_count; i++) {
		safe_routes[i] = real_routes[i];
		if (only_changes_memory(&real_routes[i]))
			continue;
		safe_routes[i].handle = handle_safely;
		safe_routes[i].action = xstrdup(real_routes[i].action);
		if (real_routes[i].phase == AFTER_START)
			safe_routes[i].phase = ANY_PHASE;
	}
}

static json_t *print_state(void)
{
	return json_pack("[o o?]", fields_print(&vm_schema, &api.vmm.config),
			 json_deep_copy(api.vmm.mmds.data));
}

static void answer(const struct http_head *head, struct input body)
{
	struct passed_fds none = { 0 };
	const struct request request = { .method = head->method,
					 .path = head->path,
					 .body = (const char *)body.at,
					 .body_len = body.len,
					 .passed = &none };
	json_auto_t *before = print_state();
	const struct reply reply = api_answer(&api, &request);
	json_auto_t *after = print_state();
	json_auto_t *json = reply.body ? json_loads(reply.body, JSON_DECODE_ANY, NULL) : NULL;

	require((reply.status == 204) == !json);
	require(reply.status < 400 || json_string_length(json_object_get(json, "fault_message")));
	if (reply.status >= 400 || head->method == HTTP_GET)
		require(json_equal(before, after));
	require_ok(config_check(&api.vmm.config, &last_error));
	require(json_dumpb(api.vmm.mmds.data, NULL, 0, JSON_COMPACT | JSON_ENCODE_ANY) <=
		METADATA_MAX);
	free(reply.body);
}

/* The copy lets ASan see a read past the end. */
static int parse_head(const uint8_t *bytes, size_t len, struct http_head *head)
{
	scoped_heap char *copy = memcpy(xzalloc(len), bytes, len);
	const int result = http_parse_head(copy, len, BODY_MAX, head, &last_error);
	struct http_text value;
	uint64_t stated = 0;

	if (result <= 0)
		return result;
	require(head->len <= len && head->len <= HTTP_HEAD_MAX && head->path[0] == '/');
	if (http_find_header(copy, head, "content-length", &value))
		require(parse_u64(value.at, value.len, BODY_MAX, &stated));
	require(stated == head->body_len);
	return result;
}

/* Without a Content-Length, which a mutation would spoil, the body is the rest of the part. */
static void send_request(struct input text)
{
	struct http_head head, early;
	const int result = parse_head(text.at, text.len, &head);

	/* How the bytes are cut on their way must not change the verdict. */
	if (result >= 0)
		require(parse_head(text.at, result ? head.len - 1 : text.len / 2, &early) == 0);
	if (result <= 0)
		return;
	take_bytes(&text, head.len);
	answer(&head, take_bytes(&text, head.body_len ?: text.len));
}

static void use_config(const struct vm_config *config)
{
	struct cpu_model cpu = { .cpuid = { .count = 2, .entries[1] = { .function = 1 } } };
	scoped_buffer cmdline = { 0 };

	check_round_trip(&vm_schema, config);
	if (accepted(boot_cmdline(config, &cmdline, &last_error)))
		require(cmdline.len <= CMDLINE_MAX &&
			strlen((char *)cmdline.bytes) == cmdline.len - 1);
	/* A template that passed the check can fail only for what the host lacks. */
	if (config->cpu && (cpu_model_shape(&cpu, &(struct machine_config){ .vcpu_count = 1 },
					    config->cpu, -1, &last_error) < 0 ||
			    cpu_template_require_leaves(config->cpu, &cpu.cpuid, &last_error) < 0))
		require(last_error.code == ERR_INCOMPATIBLE);
	for (size_t i = 0; config->mmds && i < config->mmds->network_interfaces.count; i++)
		require(config_mmds_address(config,
					    ((char **)config->mmds->network_interfaces.items)[i]));
}

static void read_config_file(struct input text)
{
	json_auto_t *json = json_parse(text.at, text.len, &last_error);
	struct vm_config config = { 0 };

	if (json && accepted(fields_parse(&vm_schema, json, &config, &last_error)) &&
	    accepted(config_check(&config, &last_error))) {
		use_config(&config);
		fields_free(&vm_schema, &api.vmm.config);
		fields_copy(&vm_schema, &api.vmm.config, &config);
	}
	fields_free(&vm_schema, &config);
}

void fuzz_one(struct input *in)
{
	struct machine_config machine = { .vcpu_count = 1, .mem_size_mib = 128 };
	struct vmm *vmm = &api.vmm;

	if (!safe_routes[0].handle)
		copy_routes();
	api = (struct api){ .instance_id = "fuzz", .vmm.mmds.size_max = METADATA_MAX };
	fields_copy(&vm_schema, &vmm->config, &(struct vm_config){ .machine = &machine });
	require_ok(loop_init(&vmm->host.io_loop, &last_error));
	while (in->len) {
		const struct input part = take_part(in);

		(part.len && *part.at == '{' ? read_config_file : send_request)(part);
	}
	for (enum device_kind kind = 0; kind < DEVICE_KINDS; kind++)
		virtio_destroy(vmm->devices[kind][0]);
	loop_destroy(&vmm->host.io_loop);
	json_decref(vmm->mmds.data);
	fields_free(&vm_schema, &vmm->config);
}

size_t LLVMFuzzerCustomMutator(uint8_t *bytes, size_t len, size_t len_max, unsigned dice)
{
	return mutate_part(bytes, len, len_max, dice);
}

static void add_example(struct buffer *text, const struct schema *schema)
{
	json_auto_t *json = example_of(schema);
	scoped_heap char *printed = json_dumps(json, JSON_COMPACT);

	buffer_printf(text, "%s" PART_SEPARATOR, printed);
}

static void seed_route(const struct route *route)
{
	const bool takes_id = *route->path && route->path[strlen(route->path) - 1] == '/';
	scoped_buffer text = { 0 };

	if (route->schema == &snapshot_load_schema || route->schema == &mmds_schema)
		add_example(&text, &vm_schema);
	buffer_printf(&text, "%s /%s%s HTTP/1.1\r\n\r\n", http_method_name(route->method),
		      route->path, takes_id ? "a" : "");
	if (route->method != HTTP_GET)
		add_example(&text, route->schema ?: &machine_schema);
	seed(text.bytes, text.len);
}

void write_seeds(void)
{
	static const char *const requests[] = {
		"PUT /mmds HTTP/1.1\r\n\r\n{\"a\":{\"b\":[1],\"c\":\"d\"}}" PART_SEPARATOR
		"PATCH /mmds HTTP/1.1\r\n\r\n{\"a\":{\"b\":null,\"e\":{\"f\":2}}}",
		"\r\nPUT http://localhost/mmds HTTP/1.0\r\nContent-Length: 5\r\ncontent-length:5 "
		"\r\n"
		"Expect: 100-continue\r\nTransfer-Encoding: identity\r\n\r\n\xef\xbb\xbf{}",
	};
	scoped_buffer text = { 0 };

	for (size_t i = 0; i < ARRAY_SIZE(requests); i++)
		seed(requests[i], strlen(requests[i]));
	for (size_t i = 0; i < route_count; i++)
		seed_route(&real_routes[i]);
	add_example(&text, &vm_schema);
	seed(text.bytes, text.len);
	text.len = 0;
	buffer_printf(&text, "GET /%0*d HTTP/1.1\r\n\r\n", HTTP_LINE_MAX - 16, 0);
	seed(text.bytes, text.len);
}
