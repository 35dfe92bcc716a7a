"""Finds the system calls that a program can make, by reading its machine code."""

import ctypes
import re
import subprocess
import tempfile

SECCOMP = ctypes.CDLL("libseccomp.so.2")
SECCOMP.seccomp_syscall_resolve_num_arch.restype = ctypes.c_char_p
# For each architecture: the instruction, its register, and the first argument of syscall().
CONVENTIONS = {"x86_64": ("syscall", "ax", "di"), "aarch64": ("svc", "8", "0")}
INSTRUCTION = re.compile(r"^\w+ <.*>:$|^ +\w+:\t(\w+) *\t?(.*)", re.MULTILINE)
MOVES = {
    "x86_64": re.compile(r"(?P<source>[$%]\w+),(?P<target>%\w+)$"),
    "aarch64": re.compile(r"(?P<target>[wx]\d+), (?P<source>[#wx]\w+)"),
}


def output(*command):
    return subprocess.run(command, check=True, capture_output=True, text=True).stdout


def register(operand):
    """One name for each width of a register."""
    return re.sub(r"^%[er]|^[wx]|(?<=\d)d$", "", operand)


def in_code(path, arch):
    """Follows constants from one register to the next, in the order of the code."""
    trap, number_register, first_argument = CONVENTIONS[arch]
    code = output(f"{arch}-linux-gnu-objdump", "-d", "--no-show-raw-insn", path)
    constants, numbers = {}, set()
    for name, operands in INSTRUCTION.findall(code):
        if not name:  # another function begins
            constants = {}
        elif name == trap:
            numbers.add(constants.get(number_register))
        elif re.search(r"<syscall(@plt)?>", operands):
            numbers.add(constants.get(first_argument))
        elif name in ("mov", "xor") and (move := MOVES[arch].match(operands)):
            source, target = move["source"], register(move["target"])
            if name == "xor":
                constants[target] = 0 if source == move["target"] else None
            elif source[0] in "$#":
                constants[target] = int(source[1:], 0)
            else:
                constants[target] = constants.get(register(source))
    token = SECCOMP.seccomp_arch_resolve_name(arch.encode())
    names = (SECCOMP.seccomp_syscall_resolve_num_arch(token, n) for n in numbers - {None})
    return {name.decode() for name in names if name}


def through_libc(paths, arch):
    """What shared objects have libc call: a static link keeps just the code that they import."""
    symbols = output(f"{arch}-linux-gnu-nm", "-Du", *paths)
    imports = set(re.findall(r"(\w+)@GLIBC", symbols))
    with tempfile.TemporaryDirectory() as folder:
        program = f"{folder}/imports"
        link = [f"{arch}-linux-gnu-gcc", "-static", "-o", program, "-Wl,--gc-sections"]
        output(*link, "-Wl,--defsym=main=exit", *(f"-Wl,-u,{name}" for name in imports))
        return in_code(program, arch)


def libraries_of(paths):
    found = set(re.findall(r"=> (/\S+)", output("ldd", *paths)))
    return sorted(path for path in found if "/libc.so" not in path)
