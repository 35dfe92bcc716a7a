/* The parts of `wick doctor --self-test` that make its output fit to paste into a bug. */
#pragma once

/* Prints the versions, the CPU and KVM's settings. Nothing in them names the host or its user. */
void bug_report_print_host(void);

/* Returns a copy with placeholders for the folders of the store, the programs and the user. */
char *bug_report_hide_paths(const char *text);
