// The items of a report's sections, as plain text that a format has yet to escape.
#pragma once

#include "reports/formats/report.h"

enum { RK_DETAIL_SIZE = 768 };

// What is too long is cut off.
typedef struct {
    const rk_entry *entry; // the first; an item takes in its series' other seeds that changed alike
    int cells;
    char title[256];             // "case faulty dp=2 mpi seed 0"
    char detail[RK_DETAIL_SIZE]; // empty if there is no more to say
} rk_report_item;

// For one entry alone.
void rk_describe_entry(const rk_report *report, const rk_entry *entry, rk_change change,
                       rk_report_item *item);

// The command that replays the entry's cell. It is never cut off, since that would make it another
// command. The caller frees it. NULL, with the store's problem set, if memory ran out.
char *rk_case_replay_entry(const rk_report *report, const rk_entry *entry);

static inline bool rk_is_worth_replaying(const rk_entry *entry) {
    return rk_is_in_trouble(entry->now) || entry->change == RK_NEWLY_UNCHECKED;
}

// Moves `*cursor`, which starts at 0, past the section's next item. False at its end.
bool rk_next_item(const rk_report *report, rk_change change, int *cursor, rk_report_item *item);

// The same for the cells with warnings, one at a time.
bool rk_next_warned_item(const rk_report *report, int *cursor, rk_report_item *item);

// "4 newly failing, 1 slower". Empty if nothing has changed.
void rk_describe_changes(const rk_report *report, char sentence[RK_SENTENCE_SIZE]);
