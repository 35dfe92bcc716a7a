/*
 * A static glibc brings along whatever its own code mentions. This cuts the ways into the parts
 * that the monitor and the jailer cannot reach. A name that another glibc lacks is harmless.
 */

/* They never leave the C locale, so no translation or character set is loaded. */
__dcgettext = untranslated;
__gconv_find_transform = abort;
__gconv_close_transform = abort;
__gconv_release_step = abort;

/* Nothing else calls dlopen(), whose search path glibc would work out before main(). */
_dl_get_origin = do_nothing;
_dl_init_paths = do_nothing;
__libc_dlopen_mode = abort;
__libc_dlsym = abort;
__libc_dlclose = abort;

/* No stream or string is wide. */
__vfwprintf_internal = abort;
__wcsrtombs = abort;
__gconv_btwoc_ascii = abort;
__gconv_transform_ascii_internal = abort;
__gconv_transform_internal_ascii = abort;

/* printf() is given no %a, and scanf() no %f. */
__printf_fphex = abort;
__strtof_internal = abort;
__strtold_internal = abort;
__strtof128_internal = abort;

/* Each thread has room for a resolver's state, but no name is looked up. */
__res_vinit = abort;
__res_iclose = abort;

/* They compare and copy only short words, for which glibc has 90 KiB of vector code. */
strcmp = compare;
strncmp = compare_start;
strcasecmp = compare_caseless;
strncasecmp = compare_start_caseless;
__strncasecmp_l = compare_start_caseless;
strncpy = copy_padded;

/* No thread is cancelled, or calls pthread_exit(). */
_Unwind_ForcedUnwind = abort;
_Unwind_GetCFA = abort;
_Unwind_Resume = abort;
__gcc_personality_v0 = abort;

/* So only a debugger reads the unwinding tables. They are not loaded, and can be stripped. */
SECTIONS { .eh_frame 0 (INFO) : { *(.eh_frame) } } INSERT AFTER .comment;
