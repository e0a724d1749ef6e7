// A flow's entries: making them, following TCP's state in them, and removing them.
#pragma once

#include "former.h"

#define EEXIST 17
// Source ports to try for one flow.
#define MAX_TRIES 32
// How long a closed connection keeps its source port from another, for its last packets.
#define PORT_REST_MS 1000
// Sequence numbers further apart are taken for two connections'. Linux's first numbers move that far in a second.
#define WIDEST_WINDOW (1u << 24)
// Conntrack is told anew each time that a flow's sequence numbers have moved by 2 to this power.
#define REEXAMINE_BITS 28

static __always_inline __u64 mix(__u64 value)
{
    value = (value ^ value >> 30) * 0xbf58476d1ce4e5b9;
    value = (value ^ value >> 27) * 0x94d049bb133111eb;
    return value ^ value >> 31;
}

static __always_inline __u64 hash_address(const struct address *address, __u64 seed)
{
    seed = mix(seed ^ ((__u64)address->word[0] << 32 | address->word[1]));
    return mix(seed ^ ((__u64)address->word[2] << 32 | address->word[3]));
}

// The same on every machine and in every release, or a flow would not survive its address's move.
static __always_inline __u64 hash_tuple(const struct tuple *tuple)
{
    return hash_address(&tuple->source, hash_address(&tuple->destination, *(__u32 *)&tuple->source_port));
}

static __always_inline struct counters *counters_of(__u64 listener, __u32 member)
{
    struct member_key key = {listener, member};
    return bpf_map_lookup_elem(&counters, &key);
}

static __always_inline void count_open(__u64 listener, __u32 member, __s64 change)
{
    struct counters *own = counters_of(listener, member);
    if (own) {
        __sync_fetch_and_add(&own->open, change);
        if (change > 0)
            __sync_fetch_and_add(&own->opened, 1);
    }
}

static __always_inline void uncount(struct flow *flow)
{
    if (__sync_fetch_and_and(&flow->state, ~COUNTED) & COUNTED) {
        count_open(flow->listener, 0, -1);
        count_open(flow->listener, flow->member, -1);
    }
}

// A machine that hands a flow on never sees the member's side of it.
static __always_inline bool is_closed(const struct flow *flow)
{
    return flow->state & RESET || (flow->state & CLIENT_FIN && (flow->state & MEMBER_FIN || flow->action == HAND));
}

static __always_inline struct flow *other_direction(const struct flow *flow)
{
    struct tuple key;
    reverse(&key, &flow->to);
    return flow->action == HAND ? NULL : bpf_map_lookup_elem(&flows, &key);
}

static __always_inline void remove_entries(const struct tuple *key, struct flow *flow, const struct tuple *reply_key)
{
    uncount(flow);
    // Of two cores that try, only one goes on: the reply's key may by then be another flow's.
    if (!bpf_map_delete_elem(&flows, key) && reply_key)
        bpf_map_delete_elem(&flows, reply_key);
}

// Removes the flow whose entry towards the member is at `key`.
VERIFIED_ALONE int forget(const struct tuple *key, struct flow *flow)
{
    if (!key || !flow)
        return 0;
    struct tuple own_key = *key, reply_key;
    reverse(&reply_key, &flow->to);
    remove_entries(&own_key, flow, flow->action == HAND ? NULL : &reply_key);
    return 0;
}

static __noinline void clear_both(struct flow *flow, __u32 bits)
{
    struct flow *other = other_direction(flow);
    __sync_fetch_and_and(&flow->state, ~bits);
    if (other)
        __sync_fetch_and_and(&other->state, ~bits);
}

static __noinline void follow_tcp(struct flow *flow, __u8 flags)
{
    bool is_reply = flow->role & REPLY;
    __u32 news = (flags & TCP_RST ? RESET : 0) | (flags & TCP_FIN ? is_reply ? MEMBER_FIN : CLIENT_FIN : 0) |
                 (!is_reply && !(flags & TCP_SYN) ? ESTABLISHED : 0);
    if (is_reply && (!news || !(flow = other_direction(flow))))
        return;
    if (news & ~flow->state) {
        __sync_fetch_and_or(&flow->state, news);
        if (is_closed(flow))
            uncount(flow);
    }
}

// A reset needs these numbers exactly, so a retransmission doesn't take them back.
static __always_inline void follow_numbers(struct flow *flow, const struct packet *packet, __u32 bytes)
{
    __u32 next = packet->sequence + bytes + !!(packet->tcp_flags & (TCP_SYN | TCP_FIN));
    if (packet->tcp_flags & TCP_SYN || flow->sequence - next > WIDEST_WINDOW)
        flow->sequence = next;
    if (flow->action == HAND && flow->acknowledged != packet->acknowledged)
        flow->acknowledged = packet->acknowledged;
}

// Keeps the flow alive, and counts the packet's payload.
static __always_inline void note(struct flow *flow, const struct packet *packet, __u32 now)
{
    if (packet->kind == ERROR)
        return;
    // Most packets then leave the cache line shared.
    if (flow->seen != now)
        flow->seen = now;
    __s32 bytes = packet->length - (packet->payload - packet->network);
    __u32 sequence = flow->sequence;
    if (packet->tuple.protocol == IPPROTO_TCP)
        follow_numbers(flow, packet, bytes);
    if (flow->state & (MAY_BYPASS | EXAMINED)) {
        // Conntrack must see all of a close, and a SYN can have it start the connection's entry afresh.
        if (packet->tcp_flags & (TCP_SYN | TCP_FIN | TCP_RST))
            clear_both(flow, MAY_BYPASS | EXAMINED);
        else if ((sequence ^ flow->sequence) >> REEXAMINE_BITS)
            clear_both(flow, EXAMINED);
    }
    if (packet->tcp_flags & (TCP_FIN | TCP_RST) ||
        (packet->tcp_flags && !(flow->role & REPLY || flow->state & ESTABLISHED)))
        follow_tcp(flow, packet->tcp_flags);

    __u64 listener = flow->listener;
    struct traffic *sum = bytes > 0 && flow->role <= REPLY ? bpf_map_lookup_elem(&traffic, &listener) : NULL;
    if (sum && flow->role == REPLY)
        sum->to_client += bytes;
    else if (sum)
        sum->from_client += bytes;
}

// The state of the machine's socket that would get such a packet, or 0 if there is none.
static __noinline __u32 socket_state(struct __sk_buff *skb, const struct tuple *tuple)
{
    struct bpf_sock_tuple wanted;
    __u32 size = sizeof wanted.ipv6;
    __builtin_memcpy(&wanted, tuple, sizeof wanted);
    if (is_ipv4(&tuple->source)) {
        size = sizeof wanted.ipv4;
        wanted.ipv4.saddr = tuple->source.word[3];
        wanted.ipv4.daddr = tuple->destination.word[3];
        wanted.ipv4.sport = tuple->source_port;
        wanted.ipv4.dport = tuple->destination_port;
    }
    if (tuple->protocol == IPPROTO_UDP) {
        struct bpf_sock *bound = bpf_sk_lookup_udp(skb, &wanted, size, BPF_F_CURRENT_NETNS, 0);
        if (!bound)
            return 0;
        bpf_sk_release(bound);
        return BPF_TCP_CLOSE;
    }
    struct bpf_sock *socket = bpf_skc_lookup_tcp(skb, &wanted, size, BPF_F_CURRENT_NETNS, 0);
    if (!socket)
        return 0;
    __u32 state = socket->state;
    bpf_sk_release(socket);
    return state;
}

// A source port that the kernel never gives to a socket by itself, or 0 if there is none.
static __always_inline __be16 spare_port(__u32 draw)
{
    struct settings *own = get_settings();
    if (!own || !(own->port_count[0] + own->port_count[1]))
        return 0;
    draw %= (__u32)own->port_count[0] + own->port_count[1];
    return bpf_htons(draw < own->port_count[0] ? own->first_port[0] + draw
                                               : own->first_port[1] + draw - own->port_count[0]);
}

static __noinline bool evict_if_closed(const struct tuple *reply_key, __u32 now)
{
    struct flow *reply = bpf_map_lookup_elem(&flows, reply_key);
    if (!reply)
        return true;
    struct tuple key;
    reverse(&key, &reply->to);
    struct flow *flow = bpf_map_lookup_elem(&flows, &key);
    if (!flow || !is_closed(flow) || since(flow->seen, now) < PORT_REST_MS)
        return false;
    // The stack has no room for a call of `forget` here.
    remove_entries(&key, flow, reply_key);
    return true;
}

enum attempt { ADDED, TAKEN, FULL };

VERIFIED_ALONE int add_reply(struct __sk_buff *skb)
{
    struct draft *draft = get_draft();
    if (!draft)
        return FULL;
    const struct flow *flow = &draft->flow, *reply = &draft->reply;
    struct tuple key;
    reverse(&key, &flow->to);
    // Replies that come to this machine's own address must be no socket's.
    if (find_former(&key) || (key.hook == INGRESS && socket_state(skb, &key)))
        return TAKEN;
    long error = bpf_map_update_elem(&flows, &key, reply, BPF_NOEXIST);
    if (error == -EEXIST && evict_if_closed(&key, flow->seen))
        error = bpf_map_update_elem(&flows, &key, reply, BPF_NOEXIST);
    return !error ? ADDED : error == -EEXIST ? TAKEN : FULL;
}

// Adds both directions of the draft, and settles the source port in its `flow.to`. A port of 0 asks for a spare one. A
// client's own changes only if it reaches one member from that port through two listeners. The draft's `reply` comes
// with its way to the client.
VERIFIED_ALONE int add_flow(struct __sk_buff *skb)
{
    struct draft *draft = get_draft();
    if (!draft)
        return false;
    const struct tuple *key = &draft->key;
    struct flow *flow = &draft->flow, *reply = &draft->reply;
    reverse(&reply->to, key);
    reply->listener = flow->listener;
    reply->member = flow->member;
    reply->seen = flow->seen;
    reply->role = REPLY | (flow->role & MASKING);

    // A client that uses a port again gets the same one, so that a member in TIME-WAIT sees its numbers go on.
    __u64 draw = hash_tuple(key);
    for (int tries = 0; tries < MAX_TRIES; tries++) {
        if (tries || !flow->to.source_port)
            flow->to.source_port = spare_port(draw = mix(draw));
        enum attempt attempt = flow->to.source_port ? add_reply(skb) : FULL;
        if (attempt == FULL)
            return false;
        if (attempt == TAKEN)
            continue;
        if (!bpf_map_update_elem(&flows, key, flow, BPF_NOEXIST))
            return true;
        reverse(&reply->to, &flow->to);
        bpf_map_delete_elem(&flows, &reply->to);
        return false;
    }
    return false;
}
