/* Where the time of a load goes, for the log's Debug level. Only the control thread calls these. */
#pragma once

enum phase_of_load {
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

void phases_begin(void);
void phase_end(enum phase_of_load phase);
void phases_log(void);
