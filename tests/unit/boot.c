/* The configuration's rules, and the kernel command line that follows from it. */
#include "vmm/boot.h"
#include "base/architecture.h"
#include "tests/unit/suites.h"

#define ON_X86_64(text, otherwise) (OWN_MACHINE == EM_X86_64 ? (text) : (otherwise))

static struct machine_config machine = { .vcpu_count = 1, .mem_size_mib = 128 };
static struct boot_source boot = { .kernel_image_path = "k" };
static struct drive_config drives[VIRTIO_DEVICES_MAX];
static struct vm_config config = { .machine = &machine,
				   .boot = &boot,
				   .drives = { .items = drives } };

static void expect_cmdline(char *args, const char *expected)
{
	scoped_buffer cmdline = { 0 };

	boot.boot_args = args;
	assert_ok(boot_cmdline(&config, &cmdline, &last_error));
	ck_assert_str_eq((char *)cmdline.bytes, expected);
}

START_TEST(arguments_for_init_stay_last)
{
	expect_cmdline("", "pci=off");
	expect_cmdline("a --b", "a --b pci=off");
	expect_cmdline("a -- b -- c", "a pci=off -- b -- c");
	expect_cmdline("a\n--\tb", "a pci=off\n--\tb");
	expect_cmdline("a --", "a pci=off --");
	expect_cmdline("-- b", "pci=off -- b");
	expect_cmdline("a=\"b -- c\"", "a=\"b -- c\" pci=off");
}

START_TEST(devices_are_described)
{
	config.drives.count = 1;
	drives[0].is_root_device = true;
	expect_cmdline("a",
		       ON_X86_64("a pci=off root=/dev/vda rw virtio_mmio.device=4K@0xc0001000:5",
				 "a pci=off root=/dev/vda rw"));
	drives[0].partuuid = "0a-01";
	drives[0].is_read_only = true;
	config.vsock = xzalloc(sizeof(*config.vsock));
	expect_cmdline(
		"a",
		ON_X86_64("a pci=off root=PARTUUID=0a-01 ro virtio_mmio.device=4K@0xc0001000:5 "
			  "virtio_mmio.device=4K@0xc0002000:6",
			  "a pci=off root=PARTUUID=0a-01 ro"));
}

START_TEST(cmdline_limit_is_exact)
{
	scoped_heap char *args = xasprintf("%0*d", (int)(CMDLINE_MAX - strlen(" pci=off")), 0);
	scoped_heap char *longest = xasprintf("%s pci=off", args + 1);
	scoped_buffer cmdline = { 0 };

	expect_cmdline(args + 1, longest);
	boot.boot_args = args;
	assert_fails(boot_cmdline(&config, &cmdline, &last_error), "has 2049 bytes");
}

START_TEST(machine_rules_are_checked)
{
	machine.smt = true;
	ck_assert_int_eq(config_check(&config, &last_error), ON_X86_64(0, -1));
	machine.vcpu_count = 3;
	assert_fails(config_check(&config, &last_error),
		     ON_X86_64("smt pairs vCPUs", "smt is not supported"));
}

START_TEST(device_rules_are_checked)
{
	for (; config.drives.count < VIRTIO_DEVICES_MAX; config.drives.count++)
		drives[config.drives.count].drive_id = xasprintf("d%zu", config.drives.count);
	drives[0].is_root_device = true;
	assert_ok(config_check(&config, &last_error));

	/* Each fault is found before the ones that were made earlier. */
	drives[3].partuuid = "0a init=/x";
	assert_fails(config_check(&config, &last_error), "drive 'd3': partuuid");
	drives[2].is_root_device = true;
	assert_fails(config_check(&config, &last_error), "drive 'd2': there is a root device");
	drives[1].drive_id[1] = '0';
	assert_fails(config_check(&config, &last_error), "drive 'd0': its id is taken");
	config.vsock = xzalloc(sizeof(*config.vsock));
	assert_fails(config_check(&config, &last_error), "at most 17 virtio devices");
}

void boot_tests(TCase *tests)
{
	tcase_add_test(tests, arguments_for_init_stay_last);
	tcase_add_test(tests, devices_are_described);
	tcase_add_test(tests, cmdline_limit_is_exact);
	tcase_add_test(tests, machine_rules_are_checked);
	tcase_add_test(tests, device_rules_are_checked);
}
