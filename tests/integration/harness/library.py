"""libwick.so, through ctypes. The structs pin its binary interface."""

import ctypes as c
import functools

from . import BUILD

TEXT, HANDLE, LIST = c.c_char_p, c.c_void_p, c.POINTER(c.c_char_p)


def fields(kind, names):
    return [(name, kind) for name in names.split()]


class Sized(c.Structure):
    def __init__(self, **values):
        def convert(value):
            if isinstance(value, list):
                return (TEXT * (len(value) + 1))(*map(convert, value))
            return value if isinstance(value, int) else str(value).encode()

        super().__init__(size=c.sizeof(self))
        for name, value in values.items():
            setattr(self, name, convert(value))


class Error(c.Structure):
    _fields_ = (("code", c.c_int), ("message", c.c_char * 1024))


class Options(Sized):
    _fields_ = (("size", c.c_size_t), *fields(TEXT, "home programs"))


class Spec(Sized):
    _fields_ = (
        ("size", c.c_size_t),
        *fields(TEXT, "name image template_name"),
        *fields(c.c_uint32, "cpus memory_mib disk_mib max_processes io_mib_per_s iops"),
        *fields(c.c_uint32, "lifetime_s audit_bytes"),
        *fields(LIST, "env labels"),
        *fields(TEXT, "user workdir"),
        *fields(LIST, "allow secrets publish"),
        *fields(c.c_uint64, "max_connections net_bytes_per_s max_traffic"),
        ("cpu_baseline", TEXT),
        *fields(LIST, "mounts excludes includes"),
    )


class Recipe(Sized):
    _fields_ = (
        *[("size", c.c_size_t), ("setup", LIST)],
        *fields(TEXT, "start ready"),
        ("timeout_s", c.c_uint32),
    )


class Command(Sized):
    _fields_ = (
        ("size", c.c_size_t),
        *fields(LIST, "arguments env labels"),
        *fields(TEXT, "user workdir"),
        *fields(c.c_uint64, "timeout_ms max_output"),
        ("wants_terminal", c.c_int),
    )


class Result(Sized):
    _fields_ = (
        *[("size", c.c_size_t), ("sandbox", HANDLE), ("reason", c.c_char * 16)],
        ("exit_status", c.c_int),
        *fields(c.c_uint64, "duration_us peak_memory_bytes"),
        *fields(c.c_int, "state has_booted host_port"),
        ("withheld", c.c_char * 1024),
    )


class WickError(Exception):
    pass


@functools.cache
def load():
    return c.CDLL(BUILD / "libwick.so.1")


class Library:
    """wick_NAME() is NAME here. Structs go by reference, and handles come back as such."""

    def __getattr__(self, name):
        function = getattr(load(), f"wick_{name}")
        is_number = name in ("wait", "job_fd", "pool_fd", "signal", "resize")
        function.restype = c.c_int if is_number else TEXT if name == "sandbox_id" else HANDLE

        def call(*arguments):
            result = function(*(c.byref(a) if isinstance(a, c.Structure) else a for a in arguments))
            return HANDLE(result) if function.restype is HANDLE else result

        return call

    def checked(self, name, *arguments):
        """For a call whose last argument is an error."""
        error = Error()
        result = getattr(self, name)(*arguments, error)
        if result == -1 or (isinstance(result, HANDLE) and not result):
            raise WickError(error.code, error.message.decode())
        return result

    def finish(self, job):
        self.checked("wait", job, result := Result())
        return result

    def sandbox_of(self, job):
        return HANDLE(self.finish(job).sandbox)
