#include "runtime/comm/mpi/agreement.h"

#include <string.h>

void rk_announce_arrival(rk_mailbox *mailbox, const rk_transfer *collective) {
    const rk_group *group = collective->request.group;
    if (group->index != 0)
        rk_send_note(mailbox, group->members[0], rk_note_about(collective, RK_NOTE_ARRIVED), NULL,
                     0);
}

static bool have_all_arrived(rk_mailbox *mailbox, const rk_transfer *collective) {
    const rk_group *group = collective->request.group;
    rk_note arrived = rk_note_about(collective, RK_NOTE_ARRIVED);
    for (int i = 1; i < group->size; i++)
        if (!rk_find_note(mailbox, group->members[i], &arrived))
            return false;
    for (int i = 1; i < group->size; i++)
        rk_discard_note(mailbox, rk_find_note(mailbox, group->members[i], &arrived));
    return true;
}

bool rk_has_agreement(rk_mailbox *mailbox, const rk_transfer *collective, void *data, size_t size) {
    const rk_group *group = collective->request.group;
    if (group->index == 0)
        return have_all_arrived(mailbox, collective);
    rk_note go = rk_note_about(collective, RK_NOTE_GO);
    const rk_note *heard = rk_find_note(mailbox, group->members[0], &go);
    if (!heard)
        return false;
    if (size)
        memcpy(data, heard->data, size);
    rk_discard_note(mailbox, heard);
    return true;
}

void rk_tell_agreement(rk_mailbox *mailbox, const rk_transfer *collective, const void *data,
                       size_t size) {
    const rk_group *group = collective->request.group;
    for (int i = 1; i < group->size; i++)
        rk_send_note(mailbox, group->members[i], rk_note_about(collective, RK_NOTE_GO), data, size);
}
