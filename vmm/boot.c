#include "vmm/boot.h"

#include <ctype.h>
#include <fcntl.h>
#include <string.h>

#include "base/fd.h"
#include "base/file_ref.h"
#include "vmm/arch.h"

#define DEFAULT_ARGS                                                         \
	"reboot=k panic=1 nomodule 8250.nr_uarts=0 i8042.noaux i8042.nomux " \
	"i8042.dumbkbd swiotlb=noforce"

static int open_file(struct boot_image *file, const char *ref, const struct passed_fds *passed,
		     struct err *e)
{
	file->fd = file_ref_open(ref, passed, O_RDONLY, &file->size, e);
	return file->fd < 0 ? -1 : 0;
}

int boot_images_open(struct boot_images *files, const struct boot_source *source,
		     const struct passed_fds *passed, struct err *e)
{
	if (open_file(&files->kernel, source->kernel_image_path, passed, e) < 0)
		return wrap(e, "kernel");
	if (source->initrd_path && open_file(&files->initrd, source->initrd_path, passed, e) < 0)
		return wrap(e, "initrd");
	return 0;
}

void boot_images_close(struct boot_images *files)
{
	fd_drop(&files->kernel.fd);
	fd_drop(&files->initrd.fd);
}

/* What follows a bare "--" belongs to init, and must stay last. */
static size_t kernel_part_length(const char *args)
{
	bool quoted = false;
	size_t i = 0;

	for (; args[i]; i++) {
		bool starts_word = !quoted && (i == 0 || isspace((unsigned char)args[i - 1]));

		if (starts_word && strncmp(args + i, "--", 2) == 0 &&
		    (isspace((unsigned char)args[i + 2]) || args[i + 2] == '\0'))
			return i ? i - 1 : 0;
		quoted ^= args[i] == '"';
	}
	return i;
}

static void describe_root(const struct vm_config *config, struct buffer *cmdline)
{
	const struct drive_config *drive = config->drives.count ? config_drive(config, 0) : NULL;

	if (drive && drive->is_root_device)
		buffer_printf(cmdline, " root=%s%s %s", drive->partuuid ? "PARTUUID=" : "/dev/vda",
			      drive->partuuid ?: "", drive->is_read_only ? "ro" : "rw");
	for (size_t i = 0; i < config->pmem.count; i++) {
		const struct pmem_config *pmem = config_device(config, DEVICE_PMEM, i);

		if (pmem->root_device)
			buffer_printf(cmdline, " root=/dev/pmem%zu %s", i,
				      pmem->read_only ? "ro" : "rw");
	}
}

int boot_cmdline(const struct vm_config *config, struct buffer *cmdline, struct err *e)
{
	const char *args = config->boot->boot_args ?: DEFAULT_ARGS;
	const size_t split = kernel_part_length(args);

	buffer_append(cmdline, args, split);
	buffer_printf(cmdline, "%spci=off", split ? " " : "");
	describe_root(config, cmdline);
	arch_describe_devices(args, config_device_count(config), cmdline);
	buffer_printf(cmdline, "%s%s", args[split] == '-' ? " " : "", args + split);
	buffer_append_u8(cmdline, '\0');

	if (cmdline->len > CMDLINE_MAX)
		return fail(e,
			    "the kernel command line has %zu bytes with the devices' part, and "
			    "the limit is %d; shorten boot_args",
			    cmdline->len, CMDLINE_MAX);
	return 0;
}
