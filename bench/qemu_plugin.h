/* Version 4 of QEMU's plugin interface. Debian ships no header for it. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

#define INSTRUCTION_MAX 15

struct tb;
struct insn;

/* A number that each CPU has one of, and that translated code can test and set by itself. */
struct counter {
	struct scoreboard *board;
	size_t offset;
};

enum { CONDITION_NOT_EQUAL = 3 };
enum { INLINE_STORE = 1 };

typedef void execute_fn(unsigned cpu, void *argument);

size_t qemu_plugin_tb_n_insns(const struct tb *tb);
uint64_t qemu_plugin_tb_vaddr(const struct tb *tb);
struct insn *qemu_plugin_tb_get_insn(const struct tb *tb, size_t index);
size_t qemu_plugin_insn_data(const struct insn *insn, void *bytes, size_t len);
void qemu_plugin_register_vcpu_tb_trans_cb(uint64_t id, void (*call)(uint64_t, struct tb *));
void qemu_plugin_register_vcpu_tb_exec_cb(struct tb *tb, execute_fn *call, int flags,
					  void *argument);
void qemu_plugin_register_vcpu_tb_exec_cond_cb(struct tb *tb, execute_fn *call, int flags,
					       int condition, struct counter counter,
					       uint64_t value, void *argument);
void qemu_plugin_register_vcpu_insn_exec_inline_per_vcpu(struct insn *insn, int operation,
							 struct counter counter, uint64_t value);
struct scoreboard *qemu_plugin_scoreboard_new(size_t size);
void qemu_plugin_u64_set(struct counter counter, unsigned cpu, uint64_t value);

/* Each plugin defines these two. */
extern const int qemu_plugin_version;
int qemu_plugin_install(uint64_t id, const void *info, int argc, char **argv);

static inline bool is_vmrun(const uint8_t *code)
{
	return memcmp(code, "\x0f\x01\xd8", 3) == 0;
}
