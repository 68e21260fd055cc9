/* For LD_PRELOAD: shows a process an Intel CPU with other cache sizes, at full speed.
   It needs `cpuid_fault` among the flags in /proc/cpuinfo. Compile with -DL1=48 -DL2=256 -DL3=2048,
   in kilobytes. */
#define _GNU_SOURCE
#include <asm/prctl.h>
#include <cpuid.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <ucontext.h>
#include <unistd.h>

enum { CACHE_LEAF = 4, L2_LEAF = 0x80000006, INSTRUCTION_CACHE = 2, WAYS = 8, LINE = 64 };

static void allow_cpuid(int is_allowed) {
    if (syscall(SYS_arch_prctl, ARCH_SET_CPUID, is_allowed)) abort();
}

static void answer(int number, siginfo_t *info, void *context) {
    greg_t *registers = ((ucontext_t *)context)->uc_mcontext.gregs;
    const unsigned char *code = (const unsigned char *)registers[REG_RIP];
    if (code[0] != 0x0f || code[1] != 0xa2) { /* a real fault */
        signal(number, SIG_DFL);
        return;
    }
    unsigned a, b, c, d, leaf = registers[REG_RAX];
    allow_cpuid(1);
    __cpuid_count(leaf, (unsigned)registers[REG_RCX], a, b, c, d);
    allow_cpuid(0);
    unsigned kind = a & 31, level = a >> 5 & 7;
    if (leaf == CACHE_LEAF && kind && kind != INSTRUCTION_CACHE) {
        b = (WAYS - 1) << 22 | (LINE - 1);
        c = (level == 1 ? L1 : level == 2 ? L2 : L3) * 1024 / (WAYS * LINE) - 1;
    }
    if (leaf == L2_LEAF) c = (c & 0xffff) | L2 << 16;
    registers[REG_RAX] = a, registers[REG_RBX] = b, registers[REG_RCX] = c, registers[REG_RDX] = d;
    registers[REG_RIP] += 2;
}

__attribute__((constructor)) static void start(void) {
    struct sigaction action = {.sa_sigaction = answer, .sa_flags = SA_SIGINFO};
    sigaction(SIGSEGV, &action, NULL);
    allow_cpuid(0);
}
