/* Each of these adds the tests of the file that it is named after. */
#pragma once

#include "tests/unit/support.h"

void agent_connection_tests(TCase *tests);
void arm_register_tests(TCase *tests);
void block_tests(TCase *tests);
void block_with_io_uring_tests(TCase *tests);
void block_async_tests(TCase *tests);
void boot_tests(TCase *tests);
void cpu_tests(TCase *tests);
void disk_tests(TCase *tests);
void err_tests(TCase *tests);
void fields_tests(TCase *tests);
void fs_tests(TCase *tests);
void guest_memory_tests(TCase *tests);
void http_tests(TCase *tests);
void iov_tests(TCase *tests);
void job_watch_tests(TCase *tests);
void limiter_tests(TCase *tests);
void loader_tests(TCase *tests);
void mmds_tests(TCase *tests);
void net_tests(TCase *tests);
void network_tests(TCase *tests);
void network_audit_tests(TCase *tests);
void output_tests(TCase *tests);
void archive_tests(TCase *tests);
void pit_tests(TCase *tests);
void rules_tests(TCase *tests);
void serial_tests(TCase *tests);
void small_devices_tests(TCase *tests);
void state_file_tests(TCase *tests);
void stream_tests(TCase *tests);
void text_tests(TCase *tests);
void transport_tests(TCase *tests);
void virtq_tests(TCase *tests);
void vsock_tests(TCase *tests);
