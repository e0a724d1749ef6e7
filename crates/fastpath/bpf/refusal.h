// A SYN that a member refuses. The refusal is dropped, so the client sends the SYN again, and gets another member.
#pragma once

#include "choose.h"

// How many slots to look at for another member. The first half are in a row, which suits a rotation. The rest are
// scattered, since a Maglev table can have long runs of one member.
#define MAX_ALTERNATIVES 32

// A member's ID, or 0. The same arguments give the same member, so the client finds the one that was promised.
VERIFIED_ALONE __u32 other_member(__u64 id, __u32 declined, __u32 client_port)
{
    struct listener *listener = bpf_map_lookup_elem(&listeners, &id);
    if (!listener || !listener->slots)
        return 0;
    __u64 position = mix(client_port) >> 1;
    for (__u32 index = 0; index < MAX_ALTERNATIVES; index++) {
        __u32 member = member_at(id, listener->slots, position);
        if (member != declined)
            return member;
        position = index < MAX_ALTERNATIVES / 2 ? position + 1 : mix(position) >> 1;
    }
    return 0;
}

// For a reset towards the client. With no other member to try, or after one was tried, the client is told at once.
VERIFIED_ALONE int hides_refusal(const struct flow *reply)
{
    if (!reply || reply->role != REPLY)
        return false;
    struct flow *flow = other_direction(reply);
    if (!flow || flow->state & (ESTABLISHED | RESET | RETRIED) ||
        !other_member(flow->listener, flow->member, reply->to.destination_port))
        return false;
    __sync_fetch_and_or(&flow->state, DECLINED);
    return true;
}
