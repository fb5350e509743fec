/* Counts the kernels that an unmodified program and its children launch. It is loaded through LD_PRELOAD.
 *
 * Programs reach the driver by linking it, by dlsym, or through cuGetProcAddress. All three start from libcuda's symbol
 * table, so this rewrites that table in memory, before the first lookup. It exports no name of CUDA's itself.
 * LD_AUDIT is not used: it misses calls that bypass the PLT, slows every call before glibc 2.35, and takes static TLS
 * that allocators such as jemalloc need.
 *
 * GPUVET_LEDGER names a folder, whose files ledger.rs describes. Only functions of glibc 2.17 may be called. */
#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <link.h>
#include <signal.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#define EXPORTED __attribute__((visibility("default")))
#define LENGTH(array) (sizeof(array) / sizeof *(array))
typedef unsigned long Word;
typedef struct dl_phdr_info Object;

enum { LAUNCHES, RECORDS_PROGRAMS, PROGRAMS, WORDS };
static Word unshared[WORDS], *counts = unshared;
static char ledger[PATH_MAX];
static const char *own_path;
static int is_shell, has_begun;

/* Sanitizers replace the string functions, and call dlsym before those work. */
static const char *after(const char *text, const char *prefix) {
    while (*prefix)
        if (*text++ != *prefix++) return NULL;
    return text;
}

static int same(const char *a, const char *b) { return (a = after(a, b)) && !*a; }

static const char *base_name(const char *path) {
    const char *slash = strrchr(path, '/');
    return slash ? slash + 1 : path;
}

static int open_in_ledger(const char *name, int flags) {
    char path[PATH_MAX + 32];
    snprintf(path, sizeof path, "%s/%s", ledger, name);
    return *ledger ? open(path, flags | O_CLOEXEC, 0644) : -1;
}

static void put(int file, const char *bytes, size_t length) { (void)!write(file, bytes, length); }

static void note(char kind, long number, const char *text) {
    char line[PATH_MAX + 32];
    int error = errno, length = snprintf(line, sizeof line, "%c %ld %.*s", kind, number, PATH_MAX, text);
    int file = open_in_ledger("notes", O_WRONLY | O_APPEND);
    if (file >= 0) put(file, line, length + 1), close(file);
    errno = error;
}

/* Symbol tables. */

static Word dynamic(const Object *object, long tag) {
    for (int i = 0; i < object->dlpi_phnum; i++) {
        if (object->dlpi_phdr[i].p_type != PT_DYNAMIC) continue;
        for (ElfW(Dyn) *entry = (void *)(object->dlpi_addr + object->dlpi_phdr[i].p_vaddr); entry->d_tag; entry++)
            if (entry->d_tag == tag) return entry->d_un.d_val;
    }
    return 0;
}

/* The loader turns some of these offsets into addresses, and leaves others. */
static void *table(const Object *object, long tag) {
    Word value = dynamic(object, tag);
    return (void *)(value && value < object->dlpi_addr ? object->dlpi_addr + value : value);
}

/* An object's default version of a function. */
static ElfW(Sym) *definition(const Object *object, const char *name) {
    ElfW(Sym) *symbols = table(object, DT_SYMTAB);
    const char *names = table(object, DT_STRTAB);
    const unsigned short *versions = table(object, DT_VERSYM);
    const unsigned *gnu = table(object, DT_GNU_HASH), *old = table(object, DT_HASH), *chain = NULL;
    unsigned index = 1, hash = 5381;
    if (gnu) {
        for (const char *at = name; *at; at++) hash = hash * 33 + (unsigned char)*at;
        const unsigned *buckets = (const unsigned *)((const Word *)(gnu + 4) + gnu[2]);
        index = gnu[0] ? buckets[hash % gnu[0]] : 0;
        chain = buckets + gnu[0] - gnu[1];
    }
    for (; chain ? index != 0 : old && index < old[1]; index = chain && chain[index] & 1 ? 0 : index + 1) {
        ElfW(Sym) *symbol = symbols + index;
        if (symbol->st_shndx == SHN_UNDEF || (versions && versions[index] & 0x8000)) continue;
        if (same(names + symbol->st_name, name)) return symbol;
    }
    return NULL;
}

static const ElfW(Phdr) *segment_at(const Object *object, const void *address) {
    for (int i = 0; i < object->dlpi_phnum; i++) {
        const ElfW(Phdr) *it = object->dlpi_phdr + i;
        if (it->p_type == PT_LOAD && (Word)address - object->dlpi_addr - it->p_vaddr < it->p_memsz) return it;
    }
    return NULL;
}

/* A page of data stays writable, since another thread may still be relocating it. */
static int overwrite(const Object *object, Word *place, Word value) {
    const ElfW(Phdr) *segment = segment_at(object, place);
    void *page = (void *)((Word)place & -(Word)getpagesize());
    int access = PROT_READ | (segment && segment->p_flags & PF_X ? PROT_EXEC : 0);
    if (!segment || mprotect(page, 1, access | PROT_WRITE)) return 0;
    *place = value;
    if (!(segment->p_flags & PF_W)) mprotect(page, 1, access);
    return 1;
}

/* The driver. A slot stands for one of its functions, of which none has more than eleven arguments. */

#define PARAMETERS Word a, Word b, Word c, Word d, Word e, Word f, Word g, Word h, Word i, Word j, Word k
static struct { Word real; int finds_others; } slots[64];
static Word wrap(const char *name, Word real);

static int call(int slot, PARAMETERS) {
    int status = ((int (*)(PARAMETERS))slots[slot].real)(a, b, c, d, e, f, g, h, i, j, k);
    if (status == 0 && !slots[slot].finds_others) __atomic_fetch_add(counts + LAUNCHES, 1, __ATOMIC_RELAXED);
    if (status == 0 && slots[slot].finds_others && *(Word *)b) *(Word *)b = wrap((const char *)a, *(Word *)b);
    return status;
}

#define EIGHT(each, n) each(n##0) each(n##1) each(n##2) each(n##3) each(n##4) each(n##5) each(n##6) each(n##7)
#define ALL(each) EIGHT(each, 00) EIGHT(each, 01) EIGHT(each, 02) EIGHT(each, 03) EIGHT(each, 04) EIGHT(each, 05) EIGHT(each, 06) EIGHT(each, 07)
#define DEFINE(n) static int wrapper##n(PARAMETERS) { return call(n, a, b, c, d, e, f, g, h, i, j, k); }
#define LIST(n) wrapper##n,
ALL(DEFINE)
static int (*const wrappers[])(PARAMETERS) = {ALL(LIST)};

static const char *const DRIVER_FUNCTIONS[] = {
    "cuGetProcAddress", "cuGetProcAddress_v2", "cuLaunch", "cuLaunchGrid", "cuLaunchGridAsync", "cuLaunchKernel",
    "cuLaunchKernel_ptsz", "cuLaunchKernelEx", "cuLaunchKernelEx_ptsz", "cuLaunchCooperativeKernel",
    "cuLaunchCooperativeKernel_ptsz", "cuLaunchCooperativeKernelMultiDevice", "cuGraphLaunch", "cuGraphLaunch_ptsz",
};

static Word wrap(const char *name, Word real) {
    int is_known = 0;
    for (size_t n = 0; n < LENGTH(DRIVER_FUNCTIONS); n++) is_known |= same(name, DRIVER_FUNCTIONS[n]);
    if (!is_known) return real;
    for (size_t n = 0; n < LENGTH(slots); n++) {
        if (real == (Word)wrappers[n]) return real;
        if (__sync_bool_compare_and_swap(&slots[n].real, 0, real) || slots[n].real == real) {
            slots[n].finds_others = after(name, "cuGetProcAddress") != NULL;
            return (Word)wrappers[n];
        }
    }
    return note('!', getpid(), "it loads the driver too many times"), real;
}

static int is_driver(const Object *object) {
    const char *names = table(object, DT_STRTAB);
    Word soname = dynamic(object, DT_SONAME);
    return after(base_name(object->dlpi_name), "libcuda.so") || (soname && same(names + soname, "libcuda.so.1"));
}

/* What is loaded with the driver may have looked its functions up already. */
static int rebind(Object *object, size_t size, void *unused) {
    const long lists[2][3] = {{DT_RELA, DT_RELASZ, DT_RELACOUNT}, {DT_JMPREL, DT_PLTRELSZ, DT_NULL}};
    const ElfW(Sym) *symbols = table(object, DT_SYMTAB);
    const char *names = table(object, DT_STRTAB);
    for (int list = 0; list < 2 && !is_driver(object); list++) {
        const ElfW(Rela) *entries = table(object, lists[list][0]);
        Word count = dynamic(object, lists[list][1]) / sizeof *entries;
        for (Word at = dynamic(object, lists[list][2]); entries && at < count; at++) {
            if (!ELF64_R_SYM(entries[at].r_info)) continue;
            if (!after(names + symbols[ELF64_R_SYM(entries[at].r_info)].st_name, "cu")) continue;
            Word *place = (Word *)(object->dlpi_addr + entries[at].r_offset);
            for (size_t n = 0; n < LENGTH(slots) && slots[n].real; n++)
                if (*place == slots[n].real && !overwrite(object, place, (Word)wrappers[n]))
                    note('!', getpid(), "its links to the driver cannot be changed");
        }
    }
    return 0;
}

static int take_over_driver(Object *object, size_t size, void *is_loaded) {
    int has_changed = 0;
    if (!is_driver(object)) return 0;
    *(int *)is_loaded = 1;
    for (size_t n = 0; n < LENGTH(DRIVER_FUNCTIONS); n++) {
        ElfW(Sym) *symbol = definition(object, DRIVER_FUNCTIONS[n]);
        Word value = symbol ? wrap(DRIVER_FUNCTIONS[n], object->dlpi_addr + symbol->st_value) - object->dlpi_addr : 0;
        if (!symbol || value == symbol->st_value) continue;
        if (!overwrite(object, &symbol->st_value, value)) note('!', getpid(), "the driver's symbols cannot be changed");
        has_changed = 1;
    }
    return has_changed ? dl_iterate_phdr(rebind, NULL) : 0;
}

static int note_file(Object *object, size_t size, void *unused) {
    static const void *noted[4096];
    char program[PATH_MAX] = "";
    size_t n = 0;
    while (n < LENGTH(noted) && noted[n] && noted[n] != object->dlpi_phdr) n++;
    if (n == LENGTH(noted) || noted[n]) return 0;
    noted[n] = object->dlpi_phdr;
    if (!*object->dlpi_name) (void)!readlink("/proc/self/exe", program, sizeof program - 1);
    note(is_driver(object) ? 'D' : 'L', getpid(), *program ? program : object->dlpi_name);
    return 0;
}

/* The loader's own lock is held meanwhile, so one thread does this at a time. */
static int look_for_driver(Object *first, size_t size, void *unused) {
    static unsigned long long loads_seen;
    int is_loaded = 0;
    if (first->dlpi_adds == loads_seen) return 1;
    loads_seen = first->dlpi_adds;
    dl_iterate_phdr(take_over_driver, &is_loaded);
    if (is_loaded) dl_iterate_phdr(note_file, NULL);
    return 1;
}

/* The C library's functions that this one stands in front of. */

enum { DLSYM, EXECVE, EXECVPE, SPAWN, SPAWNP, HOOKS };
static const char *const HOOK_NAMES[HOOKS] = {"dlsym", "execve", "execvpe", "posix_spawn", "posix_spawnp"};
static void *next[HOOKS];

static int find_next(Object *object, size_t size, void *is_past_own) {
    for (int n = 0; n < HOOKS && *(int *)is_past_own; n++) {
        const ElfW(Sym) *symbol = next[n] ? NULL : definition(object, HOOK_NAMES[n]);
        if (symbol) next[n] = (void *)(object->dlpi_addr + symbol->st_value);
    }
    if (segment_at(object, next)) *(int *)is_past_own = 1, own_path = object->dlpi_name;
    return 0;
}

static void *next_function(int hook) {
    if (!next[hook]) dl_iterate_phdr(find_next, &(int){0});
    return next[hook];
}

static void begin(void);

static __attribute__((noinline)) void *before_lookup(const char *name) {
    void *real = next_function(DLSYM);
    if (has_begun || after(name, "cu")) begin(), dl_iterate_phdr(look_for_driver, NULL);
    return real;
}

/* This must compile to a jump: for RTLD_NEXT, the real one goes by its return address. */
static void *look_up(void *handle, const char *name) {
    return ((void *(*)(void *, const char *))before_lookup(name))(handle, name);
}
EXPORTED void *dlsym(void *, const char *) __attribute__((alias("look_up")));

/* A library that is opened with RTLD_DEEPBIND looks past preloaded ones, straight to the C library's table. */
static int take_over_lookups(Object *object, size_t size, void *unused) {
    ElfW(Sym) *symbol = definition(object, "dlsym");
    if (!symbol || object->dlpi_addr + symbol->st_value != (Word)next[DLSYM]) return 0;
    /* Its other version, which programs built for an older glibc ask for, has the same hash and so is next to it. */
    Word real = symbol->st_value;
    for (ElfW(Sym) *near = symbol - 1; near <= symbol + 1; near++)
        if (near->st_name == symbol->st_name && near->st_value == real)
            overwrite(object, &near->st_value, (Word)look_up - object->dlpi_addr);
    return 1;
}

/* Child processes. */

static char *const *entry_of(char *const *environment, const char *prefix) {
    for (; environment && *environment; environment++)
        if (after(*environment, prefix)) return environment;
    return NULL;
}

/* A shell has a background job ignore this signal, or opens /dev/null for it to read. The probe opens that to write too. */
static int is_in_background(void) {
    struct sigaction quit;
    char input[16] = "";
    (void)!readlink("/proc/self/fd/0", input, sizeof input - 1);
    if (same(input, "/dev/null") && (fcntl(STDIN_FILENO, F_GETFL) & O_ACCMODE) == O_RDONLY) return 1;
    return sigaction(SIGQUIT, NULL, &quit) || quit.sa_handler == SIG_IGN;
}

/* `written` is how much of the file that its errors go to is not its own. */
static void record_program(const char *program, char *const *environment, long written) {
    char name[32], head[PATH_MAX + 96], folder[PATH_MAX] = "", errors[PATH_MAX] = "";
    snprintf(name, sizeof name, "program-%lu", __atomic_fetch_add(counts + PROGRAMS, 1, __ATOMIC_RELAXED));
    int file = open_in_ledger(name, O_WRONLY | O_CREAT);
    if (file < 0) return;
    (void)!getcwd(folder, sizeof folder);
    put(file, head,
        1 + snprintf(head, sizeof head, "%d %d %d %u %u %ld %s", getpid(), is_shell, is_in_background(), getuid(),
                     getgid(), written < 0 ? 0 : written, folder));
    put(file, program, 1 + strlen(program));
    (void)!readlink("/proc/self/fd/2", errors, sizeof errors - 1);
    put(file, errors, 1 + strlen(errors));
    for (; environment && *environment; environment++) put(file, *environment, 1 + strlen(*environment));
    close(file);
}

/* Scripts often replace LD_PRELOAD, so this library is put back. An environment that was cleared is left as it is. */
static int start(int hook, pid_t *pid, const char *path, const void *actions, const void *attributes,
                 char *const *arguments, char *const *environment) {
    void *real = next_function(hook);
    char *const *preload = entry_of(environment, "LD_PRELOAD=");
    size_t count = 0, kept = 0;
    while (environment && environment[count]) count++;
    char *copy[count + 2], value[(preload ? strlen(*preload) : 0) + strlen(own_path) + 16];
    if (entry_of(environment, "GPUVET_LEDGER=") && !(preload && strstr(*preload, own_path))) {
        snprintf(value, sizeof value, "%s%s%s", preload ? *preload : "LD_PRELOAD=", preload ? ":" : "", own_path);
        for (size_t n = 0; n < count; n++)
            if (environment + n != preload) copy[kept++] = environment[n];
        copy[kept++] = value, copy[kept] = NULL;
        environment = copy;
    }
    if (hook == EXECVE || hook == EXECVPE) {
        if (counts[RECORDS_PROGRAMS]) {
            int from = fcntl(STDERR_FILENO, F_GETFL) & O_APPEND ? SEEK_END : SEEK_CUR;
            record_program(arguments && *arguments ? *arguments : "", environment, lseek(STDERR_FILENO, 0, from));
        }
        note('X', getpid(), path);
        ((__typeof__(execve) *)real)(path, arguments, environment);
        return note('F', getpid(), path), -1;
    }
    pid_t own, *child = pid ? pid : &own;
    int status = ((__typeof__(posix_spawn) *)real)(child, path, actions, attributes, arguments, environment);
    if (status == 0) note('P', *child, path);
    return status;
}

#define STRINGS char *const *
EXPORTED int execve(const char *path, STRINGS argv, STRINGS envp) { return start(EXECVE, 0, path, 0, 0, argv, envp); }
EXPORTED int execv(const char *path, STRINGS argv) { return start(EXECVE, 0, path, 0, 0, argv, environ); }
EXPORTED int execvpe(const char *name, STRINGS argv, STRINGS envp) { return start(EXECVPE, 0, name, 0, 0, argv, envp); }
EXPORTED int execvp(const char *name, STRINGS argv) { return start(EXECVPE, 0, name, 0, 0, argv, environ); }
#define SPAWNER(name, hook)                                                                    \
    EXPORTED int name(pid_t *pid, const char *path, const posix_spawn_file_actions_t *actions, \
                      const posix_spawnattr_t *attributes, STRINGS argv, STRINGS envp) {       \
        return start(hook, pid, path, actions, attributes, argv, envp);                        \
    }
SPAWNER(posix_spawn, SPAWN)
SPAWNER(posix_spawnp, SPAWNP)

/* AddressSanitizer would refuse to start behind any preloaded library. */
EXPORTED const char *__asan_default_options(void) { return "verify_asan_link_order=0"; }

/* The start and the end of a process. Other libraries' constructors can call in before this one's has run. */

static void begin(void) {
    if (has_begun) return;
    has_begun = 1;
    char *const *entry = entry_of(environ, "GPUVET_LEDGER=");
    if (entry) snprintf(ledger, sizeof ledger, "%s", strchr(*entry, '=') + 1);
    next_function(EXECVE);
    int file = open_in_ledger("counts", O_RDWR);
    if (file < 0) return;
    void *shared = mmap(NULL, sizeof unshared, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    close(file);
    if (shared == MAP_FAILED) return;
    counts = shared;
    char parent[24];
    snprintf(parent, sizeof parent, "%d", getppid());
    note('S', getpid(), parent);
}

/* A script must not see this library, or one that sets LD_PRELOAD only if it is empty would behave differently. */
static void hide_from_shell(void) {
    char **entry = (char **)entry_of(environ, "LD_PRELOAD=");
    char *own = entry ? strstr(*entry, own_path) : NULL;
    if (!own || own[strlen(own_path)]) return;
    if (own[-1] != '=') own[-1] = 0;
    else
        for (; *entry; entry++) entry[0] = entry[1];
}

static void note_exit(int status, void *unused) {
    if (status == 0) note('E', getpid(), "");
    /* A job whose program bash cannot find would otherwise leave no record. */
    if (status == 127 && is_shell && is_in_background()) record_program(program_invocation_short_name, environ, 0);
}

__attribute__((constructor)) static void at_start(void) {
    static const char *const SHELLS[] = {"sh", "bash", "dash", "ash", "zsh", "ksh"};
    int error = errno;
    begin();
    for (size_t n = 0; n < LENGTH(SHELLS); n++) is_shell |= same(program_invocation_short_name, SHELLS[n]);
    if (is_shell) hide_from_shell();
    if (counts[RECORDS_PROGRAMS]) on_exit(note_exit, NULL);
    dl_iterate_phdr(take_over_lookups, NULL);
    dl_iterate_phdr(look_for_driver, NULL);
    errno = error;
}

__attribute__((destructor)) static void at_end(void) { dl_iterate_phdr(look_for_driver, NULL); }
