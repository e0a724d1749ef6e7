// Flows in the last process's table, if that has another layout. User space copies them only once these programs are
// attached, since the last ones change the table until then. A packet that comes sooner has its own flow copied here.
#pragma once

#include "packet.h"

// The size of a value of `former_flows`, which the loader sets. While it is 0, the verifier removes all of this.
volatile const __u32 former_flow_size = 0;

static __always_inline void *find_former(const struct tuple *key)
{
    return former_flow_size ? bpf_map_lookup_elem(&former_flows, key) : NULL;
}

// Leaves the entry in `copy`, truncated or padded with zeroes. Returns whether there is one.
static __noinline bool adopt_entry(const struct tuple *key, struct flow *copy, __u32 added_state)
{
    const __u64 *former = find_former(key);
    if (!former)
        return false;
#pragma unroll
    for (__u32 index = 0; index < sizeof *copy / sizeof *former; index++) {
        __u64 word = index * sizeof word < former_flow_size ? former[index] : 0;
        __builtin_memcpy((__u64 *)copy + index, &word, sizeof word);
    }
    copy->state |= added_state;
    bpf_map_update_elem(&flows, key, copy, BPF_NOEXIST);
    return true;
}

// Copies both directions of the packet's flow.
VERIFIED_ALONE int adopt(const struct packet *packet)
{
    if (!packet)
        return 0;
    struct tuple key = packet->tuple;
    struct flow copy;
    if (!adopt_entry(&key, &copy, 0) || copy.action == HAND)
        return 0;
    // The client's answer to this SYN-ACK may still meet the last program, which marks only the former entry.
    __u32 added_state = copy.role & REPLY && packet->tcp_flags & TCP_SYN ? ESTABLISHED : 0;
    reverse(&key, &copy.to);
    adopt_entry(&key, &copy, added_state);
    return 0;
}

static __always_inline struct flow *find_flow(const struct packet *packet)
{
    struct flow *flow = bpf_map_lookup_elem(&flows, &packet->tuple);
    if (flow || !former_flow_size)
        return flow;
    adopt(packet);
    return bpf_map_lookup_elem(&flows, &packet->tuple);
}
