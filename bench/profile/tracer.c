/*
 * A QEMU plugin that records each block of instructions that the emulated host runs between the
 * benchmark's two marks. The counted clock is a count of instructions, so this profile is exact.
 * Its one argument is "folder=PATH", where it writes "blocks" and each "span.N" for report.py.
 */
#include <limits.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "bench/profile/marks.h"
#include "bench/qemu_plugin.h"

const int qemu_plugin_version = 4;

#define FAULT_INSTRUCTIONS_MAX 50000
#define SPAN_INSTRUCTIONS_MAX 150000000

/* The first 32 bytes are a record of "blocks". Records are numbered from 1. */
struct block {
	uint64_t address;
	uint16_t instructions;
	uint8_t enters_guest, code_len;
	uint8_t code[20]; /* by which the report finds it in a program, wherever that was loaded */
	uint32_t number, mark;
};

/* A record of a span's file. */
static struct {
	uint32_t block, times;
} run;

static const char *dir;
static FILE *blocks, *span;
static uint32_t block_count, span_count;
static uint64_t span_instructions;

static FILE *create(const char *name)
{
	char path[PATH_MAX];

	(void)snprintf(path, sizeof(path), "%s/%s", dir, name);
	return fopen(path, "we");
}

static void put(FILE *file, const void *record, size_t len)
{
	if (!file || fwrite(record, len, 1, file) != 1)
		abort();
}

static void begin_span(void)
{
	char name[32];

	(void)snprintf(name, sizeof(name), "span.%u", span_count++);
	span = create(name);
	span_instructions = run.times = 0;
}

static void end_span(void)
{
	put(span, &run, sizeof(run));
	if (fflush(blocks) != 0 || fclose(span) != 0)
		abort();
	span = NULL;
}

static void on_execute(unsigned cpu, void *argument)
{
	struct block *block = argument;

	/* After a page fault, what is left of a block runs as another, with the mark again. */
	const bool is_repeat = block->mark == MARK_BEGIN &&
			       span_instructions < FAULT_INSTRUCTIONS_MAX;

	if (span && ((block->mark && !is_repeat) || span_instructions > SPAN_INSTRUCTIONS_MAX))
		end_span();
	if (block->mark == MARK_BEGIN && !span)
		begin_span();
	if (!span)
		return;
	if (!block->number) {
		block->number = ++block_count;
		put(blocks, block, offsetof(struct block, number));
	}
	if (run.times && run.block != block->number) {
		put(span, &run, sizeof(run));
		run.times = 0;
	}
	run.block = block->number;
	run.times++;
	span_instructions += block->instructions;
}

static void on_translate(uint64_t id, struct tb *tb)
{
	static const uint8_t long_nop[] = { 0x0f, 0x1f, 0x80 };
	struct block *block = calloc(1, sizeof(*block));

	if (!block)
		abort();
	block->address = qemu_plugin_tb_vaddr(tb);
	block->instructions = qemu_plugin_tb_n_insns(tb);
	for (size_t i = 0; i < block->instructions; i++) {
		uint8_t code[INSTRUCTION_MAX] = { 0 };
		const size_t len = qemu_plugin_insn_data(qemu_plugin_tb_get_insn(tb, i), code,
							 sizeof(code));
		uint32_t operand;

		for (size_t at = 0; at < len && block->code_len < sizeof(block->code); at++)
			block->code[block->code_len++] = code[at];
		memcpy(&operand, code + sizeof(long_nop), sizeof(operand));
		if (memcmp(code, long_nop, sizeof(long_nop)) == 0 &&
		    (operand == MARK_BEGIN || operand == MARK_END))
			block->mark = operand;
		block->enters_guest = is_vmrun(code);
	}
	qemu_plugin_register_vcpu_tb_exec_cb(tb, on_execute, 0, block);
}

int qemu_plugin_install(uint64_t id, const void *info, int argc, char **argv)
{
	if (argc != 1 || strncmp(argv[0], "folder=", strlen("folder=")) != 0)
		return -1;
	dir = strdup(argv[0] + strlen("folder="));
	blocks = dir ? create("blocks") : NULL;
	qemu_plugin_register_vcpu_tb_trans_cb(id, on_translate);
	return blocks ? 0 : -1;
}
