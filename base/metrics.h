/*
 * Counters under Firecracker's names. Any thread, and a signal handler, may add to one. Those for
 * what cannot happen here stay at zero, for the parsers that expect them.
 */
#pragma once

#include "base/util.h"

/* A metric whose name ends in "_agg" sums up durations, and alone has a least and a greatest. */
struct metric {
	uint64_t value, least, greatest;
};

/* clang-format off */

/* These start again from zero with each line. */
#define COUNTED_METRICS(GROUP) \
	GROUP(balloon, activate_fails, inflate_count, deflate_count, stats_updates_count, \
	      stats_update_fails, event_fails, free_page_report_count, free_page_report_freed, \
	      free_page_report_fails, free_page_hint_count, free_page_hint_freed, \
	      free_page_hint_fails) \
	GROUP(deprecated_api, deprecated_http_api_calls) \
	GROUP(entropy, activate_fails, entropy_event_fails, entropy_event_count, entropy_bytes, \
	      host_rng_fails, entropy_rate_limiter_throttled, rate_limiter_event_count) \
	GROUP(get_api_requests, instance_info_count, machine_cfg_count, mmds_count, \
	      vmm_version_count, hotplug_memory_count) \
	GROUP(i8042, error_count, missed_read_count, missed_write_count, read_count, reset_count, \
	      write_count) \
	GROUP(interrupts, triggers, config_updates) \
	GROUP(logger, missed_metrics_count, metrics_fails, missed_log_count, \
	      rate_limited_log_count) \
	GROUP(memory_hotplug, activate_fails, queue_event_fails, queue_event_count, plug_agg, \
	      plug_count, plug_bytes, plug_fails, unplug_agg, unplug_count, unplug_bytes, \
	      unplug_fails, unplug_discard_fails, unplug_all_agg, unplug_all_count, \
	      unplug_all_fails, state_agg, state_count, state_fails) \
	GROUP(mmds, rx_accepted, rx_accepted_err, rx_accepted_unusual, rx_bad_eth, \
	      rx_invalid_token, rx_no_token, rx_count, tx_bytes, tx_count, tx_errors, tx_frames, \
	      connections_created, connections_destroyed) \
	GROUP(patch_api_requests, drive_count, drive_fails, network_count, network_fails, \
	      machine_cfg_count, machine_cfg_fails, mmds_count, mmds_fails, pmem_count, \
	      pmem_fails, hotplug_memory_count, hotplug_memory_fails) \
	GROUP(put_api_requests, actions_count, actions_fails, boot_source_count, \
	      boot_source_fails, drive_count, drive_fails, logger_count, logger_fails, \
	      machine_cfg_count, machine_cfg_fails, cpu_cfg_count, cpu_cfg_fails, metrics_count, \
	      metrics_fails, network_count, network_fails, mmds_count, mmds_fails, vsock_count, \
	      vsock_fails, pmem_count, pmem_fails, serial_count, serial_fails, \
	      hotplug_memory_count, hotplug_memory_fails) \
	GROUP(signals, sigbus, sigsegv, sigxfsz, sigxcpu, sigpipe, sighup, sigill) \
	GROUP(uart, error_count, flush_count, missed_read_count, missed_write_count, read_count, \
	      write_count, rate_limiter_dropped_bytes) \
	GROUP(vcpu, exit_io_in, exit_io_out, exit_mmio_read, exit_mmio_write, failures, \
	      kvmclock_ctrl_fails, exit_io_in_agg, exit_io_out_agg, exit_mmio_read_agg, \
	      exit_mmio_write_agg) \
	GROUP(vsock, rx_bytes_count, tx_bytes_count, rx_packets_count, tx_packets_count, \
	      conns_added, conns_killed, conns_removed, rx_read_fails, tx_write_fails, tx_flush_fails, \
	      rx_queue_event_count, tx_queue_event_count, rx_queue_event_fails, \
	      tx_queue_event_fails, ev_queue_event_fails, muxer_event_fails, conn_event_fails, \
	      activate_fails, cfg_fails, killq_resync)

/* Counted metrics that only aarch64 has. */
#define RTC_METRICS(GROUP) GROUP(rtc, error_count, missed_read_count, missed_write_count)

/* These keep their last value. */
#define LASTING_METRICS(GROUP) \
	GROUP(api_server, process_startup_time_us, process_startup_time_cpu_us) \
	GROUP(latencies_us, full_create_snapshot, diff_create_snapshot, load_snapshot, pause_vm, \
	      resume_vm, vmm_full_create_snapshot, vmm_diff_create_snapshot, vmm_load_snapshot, \
	      vmm_pause_vm, vmm_resume_vm) \
	GROUP(seccomp, num_faults) \
	GROUP(vmm, panic_count)

/* Each device of these kinds counts for itself. */
#define DEVICE_METRICS(GROUP) \
	GROUP(block, activate_fails, cfg_fails, no_avail_buffer, event_fails, execute_fails, \
	      invalid_reqs_count, flush_count, queue_event_count, rate_limiter_event_count, \
	      update_count, update_fails, read_bytes, write_bytes, read_count, write_count, \
	      read_agg, write_agg, rate_limiter_throttled_events, io_engine_throttled_events, \
	      remaining_reqs_count) \
	GROUP(net, activate_fails, cfg_fails, no_rx_avail_buffer, no_tx_avail_buffer, event_fails, \
	      rx_queue_event_count, rx_event_rate_limiter_count, rx_rate_limiter_throttled, \
	      rx_tap_event_count, rx_bytes_count, rx_packets_count, rx_fails, rx_count, \
	      tap_read_fails, tap_write_fails, tap_write_agg, tx_bytes_count, tx_malformed_frames, \
	      tx_fails, tx_count, tx_packets_count, tx_queue_event_count, \
	      tx_rate_limiter_event_count, tx_rate_limiter_throttled, tx_spoofed_mac_count, \
	      tx_remaining_reqs_count) \
	GROUP(pmem, activate_fails, cfg_fails, event_fails, queue_event_count, \
	      rate_limiter_throttled_events, rate_limiter_event_count)

#define METRIC_TYPE(group, ...) struct group##_metrics { struct metric __VA_ARGS__; };
#define METRIC_MEMBER(group, ...) struct group##_metrics group;

COUNTED_METRICS(METRIC_TYPE)
RTC_METRICS(METRIC_TYPE)
LASTING_METRICS(METRIC_TYPE)
DEVICE_METRICS(METRIC_TYPE)

extern struct metrics {
	bool are_read; /* or else no clock is read for them */
	COUNTED_METRICS(METRIC_MEMBER)
	RTC_METRICS(METRIC_MEMBER)
	LASTING_METRICS(METRIC_MEMBER)
} metrics;

/* clang-format on */

static inline void metric_add(struct metric *metric, uint64_t amount)
{
	__atomic_add_fetch(&metric->value, amount, __ATOMIC_RELAXED);
}

static inline void metric_count(struct metric *metric)
{
	metric_add(metric, 1);
}

/* Returns what to give metric_add_duration() once the work is done. */
static inline uint64_t metric_clock(void)
{
	return metrics.are_read ? monotonic_ns() : 0;
}

void metric_add_duration(struct metric *metric, uint64_t start);

/* Returns the metric's value, and resets it to zero. */
struct metric metric_take(struct metric *metric);
