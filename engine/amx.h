// Older GCCs, Debian 12's among them, take `_tile_loadconfig` to read 8 of its 64 bytes, and drop the stores to the rest.
// ggml then crashes at its first matrix product on a CPU with AMX. llama.cmake puts this file before ggml's AMX kernels.
#ifdef __AMX_TILE__
#include <immintrin.h>
#define _tile_loadconfig(config) __asm__ volatile("ldtilecfg (%0)" : : "r"(config) : "memory")
#endif
