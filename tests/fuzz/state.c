/*
 * State files whose checksum is right. The input's parts are a script, and then the content of each
 * section. Whatever loads is then put to work. The sections that only KVM can take are left out.
 */
#include <xxhash.h>

#include "devices/platform/vmclock.h"
#include "snapshot/memory_file.h"
#include "tests/fuzz/rig/device_session.h"
#include "tests/fuzz/rig/fuzz.h"
#include "tests/fuzz/rig/mutator.h"
#include "tests/fuzz/rig/platform_devices.h"
#include "tests/fuzz/rig/ram.h"
#include "tests/fuzz/rig/sample_devices.h"
#include "vmm/arch.h"
#include "vmm/snapshot.h"

/* As in docs/formats.md. */
#define CHECKSUM_AT 24
#define HEADER_SIZE 32
#define SECTION_HEADER_SIZE 8

static const char *const tags[] = { "RAM ", "CONF", "PIT ", "KEYS", "UART", "VIRT" };

/* Lengths follow from the parts, since hardly a mutation would keep them right. */
static int assemble(struct input *in)
{
	scoped_state_file file = { .version = STATE_VERSION, .machine = OWN_MACHINE };
	struct visitor v = state_file_visitor(&file, false, &last_error);
	const int fd = file_holding("", 0);

	for (size_t i = 0; in->len; i++) {
		const struct input part = take_part(in);

		visit_begin(&v, tags[min_u64(i, ARRAY_SIZE(tags) - 1)]);
		visit_bytes(&v, (void *)part.at, part.len);
		visit_end(&v);
	}
	require_ok(state_file_write(&file, fd, &last_error));
	return fd;
}

/* This reaches the header, the tags and the lengths after all. */
static void damage(int fd, struct input *in)
{
	const uint64_t size = file_size(fd), at = take_number(in) % size;
	const struct input bytes = take_bytes(in, min_u64(take_u8(in) % 9, size - at));
	const uint64_t missing = min_u64(take_number(in), size);
	scoped_heap uint8_t *file = xzalloc(size);

	require_ok(pread_all(fd, file, size, 0));
	memcpy(file + at, bytes.at, bytes.len);

	const uint64_t checksum = XXH64(file + HEADER_SIZE, size - HEADER_SIZE,
					XXH64(file, CHECKSUM_AT, 0));
	memcpy(file + CHECKSUM_AT, &checksum, sizeof(checksum));
	require_ok(pwrite_all(fd, file, size, 0));
	require_ok(ftruncate(fd, (off_t)(size - missing)));
}

static void walk_page_list(const struct memory_info *info)
{
	struct page_run run = { 0 };

	if (!info->is_diff || info->page_size != PAGE)
		return;

	/* The copy lets ASan see a read past the list. */
	const size_t len = info->size / PAGE / 8;
	scoped_heap uint8_t *pages = memcpy(xzalloc(len), info->pages, len);
	while (page_run_next(&run, pages, info->size))
		require(range_fits(run.start, run.len, info->size));
}

/* The page is the guest's, so it may hold anything. */
static void announce_clone(struct input script)
{
	ram_reset();
	require(vmclock_install(&ram, RAM_SPARE));
	ram_audit(false);
	ram_put(RAM_SPARE, script.at, min_u64(script.len, VMCLOCK_SIZE));
	require(vmclock_record_restore(&ram, RAM_SPARE));
	ram_audit(false);
}

static void load_devices(struct visitor *v, const struct vm_config *config, struct input script)
{
	ports_begin();
	ports_visit(v);
	if (!v->failed)
		ports_run((struct input){ .at = script.at, .len = min_u64(script.len, 32) });
	ports_end();
	for (enum device_kind kind = 0; kind < DEVICE_KINDS; kind++) {
		for (size_t i = 0; !v->failed && i < config_count(config, kind); i++) {
			session_begin(kind, config_device(config, kind, i));
			if (session_load(v))
				session_run(script, true);
			session_end();
		}
	}
	if (visit_finish(v) == 0)
		announce_clone(script);
}

void fuzz_one(struct input *in)
{
	static struct vmm vmm;
	struct input script = take_part(in);
	scoped_fd fd = assemble(in);

	if (take_u8(&script) % 4 == 3)
		damage(fd, &script);
	memset(&vmm, 0, sizeof(vmm));
	if (!accepted(snapshot_prepare(&vmm, &(struct snapshot_prepare){ "fd:0" },
				       &(struct passed_fds){ { fd }, 1 }, &last_error)))
		return;

	struct visitor v = state_file_visitor(&vmm.prepared, true, &last_error);
	v.at = vmm.prepared_at;
	walk_page_list(&vmm.prepared_memory);
	load_devices(&v, &vmm.config, script);
	fields_free(&vm_schema, &vmm.config);
	state_file_free(&vmm.prepared);
	free(vmm.prepared_ref);
}

size_t LLVMFuzzerCustomMutator(uint8_t *bytes, size_t len, size_t len_max, unsigned dice)
{
	return mutate_part(bytes, len, len_max, dice);
}

static void save_sample(struct visitor *v, const struct sample_device *sample_device)
{
	struct memory_info memory = { .size = MiB,
				      .page_size = PAGE,
				      .is_diff = true,
				      .pages = (uint8_t[32]){ 0, 0xff, 6 } };
	struct vm_config config = { .machine = &(struct machine_config){ .vcpu_count = 1,
									 .mem_size_mib = 1 },
				    .boot = &(struct boot_source){ .kernel_image_path = "a" } };

	config_borrow_devices(&config, sample_device->kind, (void *)sample_device->config, 1);
	memory_info_visit(v, &memory);
	snapshot_visit_config(v, &config);
	ports_begin();
	ports_run((struct input){
		.at = (uint8_t[]){ UART_TYPE, 64, KEYS_PRESS, 0, PIT_WRITE, 0, 9, PIT_WRITE, 0, 9 },
		.len = 10 });
	ports_visit(v);
	ports_end();
	session_begin(sample_device->kind, sample_device->config);
	session_run(sample_device->script, false);
	session_save(v);
	session_end();
}

static void seed_sample(const struct sample_device *sample_device)
{
	const size_t start_len = sizeof((uint8_t[]){ START });
	scoped_buffer body = { 0 };
	scoped_buffer input = { 0 };
	uint32_t len;

	save_sample(&(struct visitor){ .version = STATE_VERSION, .body = &body, .e = &last_error },
		    sample_device);
	buffer_append_u8(&input, 0);
	buffer_append(&input, sample_device->script.at + start_len,
		      sample_device->script.len - start_len);
	for (size_t at = 0; at < body.len; at += SECTION_HEADER_SIZE + len) {
		memcpy(&len, body.bytes + at + SECTION_HEADER_SIZE - sizeof(len), sizeof(len));
		buffer_printf(&input, PART_SEPARATOR);
		buffer_append(&input, body.bytes + at + SECTION_HEADER_SIZE, len);
	}
	seed(input.bytes, input.len);
}

void write_seeds(void)
{
	for (size_t i = 0; i < sample_device_count; i++)
		seed_sample(&sample_devices[i]);
	SEED(3, 8, 1, STATE_VERSION + 1); /* damage to the header of an empty file */
}
