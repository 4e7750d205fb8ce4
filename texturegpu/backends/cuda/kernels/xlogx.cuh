// count * ln(count) in fixed point. Totals are differences of this one function, so they never drift.
// Given: MOST_TOTAL, XLOGX_TABLE_SIZE, LOG_SCALE.
INLINE u64 xlogx(const u64* table, u32 count) {
  if (count == 0) return 0;
  if (MOST_TOTAL < XLOGX_TABLE_SIZE || count < XLOGX_TABLE_SIZE) return __ldg(table + count);
  return u64(rint(count * log(f64(count)) * LOG_SCALE));
}
