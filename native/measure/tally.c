/* A histogram with logarithmic buckets. */
#include "tally.h"

#define LONGEST_MS 9e12 /* What fits 63 bits of nanoseconds. */

static double clamp(double value, double low, double high) {
    return value > high ? high : value > low ? value : low;
}

void gev_tally_add(gev_tally *tally, double elapsed_ms) {
    elapsed_ms = clamp(elapsed_ms, 0, LONGEST_MS);
    uint64_t time = (uint64_t)(elapsed_ms * GEV_MILLISECOND + 0.5);
    int row = time < GEV_TALLY_COLUMNS ? 0 : 64 - __builtin_clzll(time) - GEV_TALLY_BITS;
    gev_phase_summary *summary = &tally->summary;
    if (!tally->rows[row]) tally->rows[row] = calloc(GEV_TALLY_COLUMNS, sizeof(uint64_t));
    if (!tally->rows[row]) {
        summary->failed++;
        return;
    }
    tally->rows[row][(row ? time >> (row - 1) : time) % GEV_TALLY_COLUMNS]++;
    if (!summary->count++ || elapsed_ms < tally->min_ms) tally->min_ms = elapsed_ms;
    if (elapsed_ms > summary->max_ms) summary->max_ms = elapsed_ms;
    summary->total_ms += elapsed_ms;
}

static double middle_ms(int row, int column) {
    if (!row) return (double)column / GEV_MILLISECOND;
    double width = (double)(UINT64_C(1) << (row - 1));
    return ((GEV_TALLY_COLUMNS + column + 0.5) * width - 0.5) / GEV_MILLISECOND;
}

/* The time that has `rank` others below it. */
static double ranked_ms(const gev_tally *tally, uint64_t rank) {
    uint64_t seen = 0;
    for (int row = 0; row < GEV_TALLY_ROWS; row++) {
        for (int column = 0; tally->rows[row] && column < GEV_TALLY_COLUMNS; column++) {
            seen += tally->rows[row][column];
            if (seen > rank)
                return clamp(middle_ms(row, column), tally->min_ms, tally->summary.max_ms);
        }
    }
    return tally->summary.max_ms;
}

/* Between the two nearest ranks, as NumPy's default is. */
static double quantile_ms(const gev_tally *tally, double q) {
    double position = q * (double)(tally->summary.count - 1);
    uint64_t rank = (uint64_t)position;
    double below = ranked_ms(tally, rank);
    return below + (position - (double)rank) * (ranked_ms(tally, rank + 1) - below);
}

void gev_tally_read(const gev_tally *tally, gev_phase_summary *summary) {
    *summary = tally->summary;
    if (!summary->count) return;
    summary->p50_ms = quantile_ms(tally, 0.5);
    summary->p99_ms = quantile_ms(tally, 0.99);
}

void gev_tally_clear(gev_tally *tally) {
    for (int row = 0; row < GEV_TALLY_ROWS; row++) free(tally->rows[row]);
    memset(tally, 0, sizeof *tally);
}
