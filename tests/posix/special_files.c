/* FIFOs, sockets and devices. */
#include <sys/socket.h>
#include <sys/sysmacros.h>
#include <sys/un.h>

#include "tests/posix/check.h"

static const struct sockaddr_un address = { AF_UNIX, "s" };

static int new_socket(void)
{
	return OK(socket(AF_UNIX, SOCK_STREAM, 0));
}

static int bind_to_name(int fd)
{
	return bind(fd, (const struct sockaddr *)&address, sizeof(address));
}

static int connect_to_name(int fd)
{
	return connect(fd, (const struct sockaddr *)&address, sizeof(address));
}

CHECK(a_fifo_carries_bytes)
{
	char byte = 0;

	OK(mkfifo("p", 0640));
	EQUAL(status("p").st_mode, S_IFIFO | 0640);
	FAILS(ENXIO, open("p", O_WRONLY | O_NONBLOCK));

	const int reader = OK(open("p", O_RDONLY | O_NONBLOCK));
	EQUAL(write(OK(open("p", O_WRONLY | O_TRUNC)), "x", 1), 1);
	EQUAL(status("p").st_size, 0);
	OK(unlink("p"));
	EQUAL(read(reader, &byte, 1), 1);
	EQUAL(byte, 'x');
}

CHECK(a_socket_takes_connections)
{
	const int listener = new_socket(), client = new_socket();

	OK(bind_to_name(listener));
	OK(listen(listener, 1));
	TRUE(S_ISSOCK(status("s").st_mode));
	OK(connect_to_name(client));
	EQUAL(write(client, "x", 1), 1);
	EQUAL(read(OK(accept(listener, NULL, NULL)), &(char){ 0 }, 1), 1);
}

CHECK(a_sockets_name_outlasts_it)
{
	const int listener = new_socket();

	OK(bind_to_name(listener));
	OK(close(listener));
	FAILS(ECONNREFUSED, connect_to_name(new_socket()));
	FAILS(EADDRINUSE, bind_to_name(new_socket()));
	FAILS(ENXIO, open("s", O_RDONLY));
	OK(unlink("s"));
	OK(bind_to_name(new_socket()));
}

CHECK(mknod_makes_regular_files_but_no_folders)
{
	OK(mknod("f", S_IFREG | 0600, 0));
	EQUAL(status("f").st_mode, S_IFREG | 0600);
	FAILS(EEXIST, mknod("f", S_IFREG | 0600, 0));
	FAILS(EEXIST, mkfifo("f", 0600));
	FAILS(EPERM, mknod("d", S_IFDIR | 0700, 0));
}

CHECK(root_makes_devices)
{
	OK(mknod("c", S_IFCHR | 0640, makedev(1, 3)));
	OK(mknod("b", S_IFBLK | 0600, makedev(4000, 70000)));
	OK(rename("b", "moved"));
	EQUAL(status("c").st_mode, S_IFCHR | 0640);
	EQUAL(status("c").st_rdev, makedev(1, 3));
	EQUAL(status("moved").st_mode, S_IFBLK | 0600);
	EQUAL(status("moved").st_rdev, makedev(4000, 70000));
	OK(unlink("c"));
}

CHECK(a_user_makes_no_devices)
{
	become(OWNER);
	FAILS(EPERM, mknod("c", S_IFCHR | 0600, makedev(1, 3)));
	FAILS(EPERM, mknod("b", S_IFBLK | 0600, makedev(7, 0)));
}
