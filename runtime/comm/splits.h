// The splits of an all-to-all: how many elements a rank sends to each member, and expects from
// each.
#pragma once

#include "runtime/comm/comm.h"

// `member` is an index into the request's group.
int64_t rk_count_sent_to(const rk_request *request, int member);
int64_t rk_count_expected_from(const rk_request *request, int member);

// A queued request has its own copy of the splits. `room` has rk_splits_size bytes.
size_t rk_splits_size(const rk_request *request);
void rk_copy_splits(rk_request *request, int64_t *room);

// A checksum of this member's splits. Added up over a group, they give 0 if each member sends what
// its peers expect, and otherwise with a chance of 2^-64. It is 0 for any other operation.
uint64_t rk_splits_checksum(const rk_request *request);
