/*
 * A QEMU plugin that works round a fault of its VMRUN, which delivers an injected interrupt but
 * leaves it marked as pending. The counted clock stops the CPU at each timer's deadline, and the
 * guest would then take the interrupt again and hang. So the first block after each VMRUN is
 * started afresh with that mark cleared, which counts its few instructions twice.
 */
#include "bench/qemu_plugin.h"

/* No part of the plugin interface, but exported for QEMU's modules. */
struct cpu *qemu_get_cpu(int index);
_Noreturn void cpu_loop_exit_noexc(struct cpu *cpu);

const int qemu_plugin_version = 4;

static struct counter has_entered;

static void on_first_block(unsigned cpu, void *argument)
{
	qemu_plugin_u64_set(has_entered, cpu, false);
	cpu_loop_exit_noexc(qemu_get_cpu((int)cpu));
}

static void on_translate(uint64_t id, struct tb *tb)
{
	struct insn *last = qemu_plugin_tb_get_insn(tb, qemu_plugin_tb_n_insns(tb) - 1);
	uint8_t code[INSTRUCTION_MAX] = { 0 };

	qemu_plugin_register_vcpu_tb_exec_cond_cb(tb, on_first_block, 0, CONDITION_NOT_EQUAL,
						  has_entered, false, NULL);
	qemu_plugin_insn_data(last, code, sizeof(code));
	if (is_vmrun(code))
		qemu_plugin_register_vcpu_insn_exec_inline_per_vcpu(last, INLINE_STORE, has_entered,
								    true);
}

int qemu_plugin_install(uint64_t id, const void *info, int argc, char **argv)
{
	has_entered.board = qemu_plugin_scoreboard_new(sizeof(uint64_t));
	qemu_plugin_register_vcpu_tb_trans_cb(id, on_translate);
	return 0;
}
