#include "runtime/comm/mpi/handshake.h"

#include <string.h>

void rk_handshake_begin(rk_mailbox *mailbox, const rk_transfer *collective) {
    const rk_group *group = collective->request.group;
    if (group->index != 0)
        rk_send_control(mailbox, group->members[0],
                        rk_control_about(collective, RK_CONTROL_ARRIVED), NULL, 0);
}

static bool have_all_arrived(rk_mailbox *mailbox, const rk_transfer *collective) {
    const rk_group *group = collective->request.group;
    rk_control_message arrived = rk_control_about(collective, RK_CONTROL_ARRIVED);
    uint64_t checksum = arrived.splits_checksum;
    for (int i = 1; i < group->size; i++) {
        const rk_control_message *heard = rk_find_control(mailbox, group->members[i], &arrived);
        if (!heard)
            return false;
        checksum += heard->splits_checksum;
    }
    if (checksum != 0)
        return false;
    for (int i = 1; i < group->size; i++)
        rk_discard_control(mailbox, rk_find_control(mailbox, group->members[i], &arrived));
    return true;
}

bool rk_handshake_poll(rk_mailbox *mailbox, const rk_transfer *collective, void *data,
                       size_t size) {
    const rk_group *group = collective->request.group;
    if (group->index == 0)
        return have_all_arrived(mailbox, collective);
    rk_control_message go = rk_control_about(collective, RK_CONTROL_GO);
    const rk_control_message *heard = rk_find_control(mailbox, group->members[0], &go);
    if (!heard)
        return false;
    if (size)
        memcpy(data, heard->data, size);
    rk_discard_control(mailbox, heard);
    return true;
}

void rk_handshake_reply(rk_mailbox *mailbox, const rk_transfer *collective, const void *data,
                        size_t size) {
    const rk_group *group = collective->request.group;
    for (int i = 1; i < group->size; i++)
        rk_send_control(mailbox, group->members[i], rk_control_about(collective, RK_CONTROL_GO),
                        data, size);
}
