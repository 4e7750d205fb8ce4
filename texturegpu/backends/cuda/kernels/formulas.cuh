// A program's printed text. Only a region's reads `levels` and `pixels`.
// Given: Word, WORDS, SLOTS, real, FEATURES, and the bodies PAIR_TERMS, PAIR_COUNT and FORMULAS.
#include "xlogx.cuh"

struct Tables {
  const u32* weights;
  const u64* xlogx;
  int first_bin;
};

// What one valid pair adds to each word. `offset` is its offset's place in the group.
INLINE void pair_terms(Pair pair, int offset, const Tables& tables, Word (&terms)[WORDS],
                       [[maybe_unused]] int levels = 0) {
  [[maybe_unused]] const int i = pair.i, j = pair.j, first_bin = tables.first_bin;
  [[maybe_unused]] const u32* weights = tables.weights;
  PAIR_TERMS
}

INLINE u32 pair_count(const Word (&sums)[WORDS]) { PAIR_COUNT }

INLINE void formulas(const Word (&sums)[WORDS], u32 pairs, [[maybe_unused]] u32 absent, const u32 (&counts)[SLOTS + 1],
                     const Tables& tables, real (&values)[FEATURES], [[maybe_unused]] u32 pixels = 0) {
  [[maybe_unused]] const u64* xlogx_table = tables.xlogx;
  FORMULAS
}
