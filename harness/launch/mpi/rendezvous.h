// How ranks find the coordinator. It listens on a free TCP port, and gives them a rendezvous token
// through the environment: its addresses, and two random words. It says the first word, so that a
// rank knows it has come to the right place, and the rank answers with the second.
#pragma once

#include <stdbool.h>

#include "runtime/base/error.h"

#define RK_TOKEN_VARIABLE "RANKLE_RENDEZVOUS"

// A peer that owes us bytes and sends none for this long has gone.
enum { RK_SILENCE_SECONDS = 10, RK_WORD_SIZE = 33 };

typedef struct {
    int socket;
    char greeting[RK_WORD_SIZE], answer[RK_WORD_SIZE];
    char token[1024];
} rk_listener;

// On loopback alone, unless ranks may be on other hosts.
rk_status rk_listen(rk_listener *listener, bool for_other_hosts, rk_error *error);

// Takes one waiting connection, and gives its socket and rank. A stranger is dropped, which gives
// -1 and no error. A rank of another build is an error.
rk_status rk_admit(const rk_listener *listener, int *socket, int *rank, rk_error *error);

// Tries all of the token's addresses at once.
rk_status rk_call_coordinator(const char *token, int rank, int *socket, rk_error *error);

// Whether the peer's host has long stopped acknowledging what is sent to it.
bool rk_is_cut_off(int socket);
