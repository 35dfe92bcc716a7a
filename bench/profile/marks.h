/* Instructions that do nothing, by which the tracer knows where a measured span begins and ends. */
#pragma once

#define MARK_BEGIN 0x57494b31
#define MARK_END 0x57494b32

#ifdef __x86_64__
#define MARK(number) __asm__ volatile("nopl %c0(%%rax)" : : "i"(number))
#else
#define MARK(number) /* the tracer knows only x86-64 */
#endif
