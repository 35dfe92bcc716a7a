/* Times the phases of a restore, for the log's Debug level. Only the control thread calls these. */
#pragma once

enum restore_phase {
	PHASE_READ,
	PHASE_VM,
	PHASE_IRQCHIP,
	PHASE_VCPUS,
	PHASE_EVENTFDS,
	PHASE_THREADS,
	PHASE_MEMORY,
	PHASE_DEVICES,
	PHASE_STATE,
	PHASE_PREFAULT,
	PHASE_COUNT,
};

void restore_timing_begin(void);
void restore_phase_end(enum restore_phase phase);
void restore_timing_log(void);
