// The words that depend only on i - j, in shared memory. A weight in global memory would be loaded behind the rows
// that are on their way, and wait for them.
// Given: TABULATED_COUNT, TABULATED_LIST, TABLE_REACH, TABLE_ALIGNMENT.
struct TermTable {
  struct alignas(TABLE_ALIGNMENT) Entry {
    Word words[TABULATED_COUNT ? TABULATED_COUNT : 1];
  };
  Entry entries[2 * TABLE_REACH + 1];

  template <class Body> static INLINE void for_each_word(Body body) {
    static_for<TABULATED_COUNT>([&](auto place) {
      constexpr int words[TABULATED_COUNT + 1] = TABULATED_LIST;
      body(place.value, words[place.value]);
    });
  }

  INLINE void fill(const Tables& tables) {
    for (int k = threadIdx.x; k <= TABLE_REACH; k += WARP) {
      Word terms[WORDS];
      pair_terms({k, 0}, 0, tables, terms);
      for_each_word([&](int place, int word) {
        entries[TABLE_REACH + k].words[place] = entries[TABLE_REACH - k].words[place] = terms[word];
      });
    }
    __syncthreads();
  }

  // The compiler drops the work of the words that this replaces.
  INLINE void replace(Pair pair, Word (&terms)[WORDS]) const {
    if (TABULATED_COUNT == 0) return;
    const Entry entry = entries[TABLE_REACH + pair.i - pair.j];
    for_each_word([&](int place, int word) { terms[word] = entry.words[place]; });
  }
};
