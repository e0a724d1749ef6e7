// A packet with no flow. Whatever gets none goes on to the stack, where the proxy serves it or refuses it.
#pragma once

#include "refusal.h"

#define PAUSE_MS 250
// In an introduction's MSS, this says that the flow is RETRIED.
#define MSS_RETRIED 0x8000

static __always_inline struct draft *start_draft(const struct tuple *key, __u64 listener, __u32 member)
{
    __u32 now = now_ms();
    struct draft *draft = get_draft();
    if (!draft)
        return NULL;
    draft->key = *key;
    draft->flow = (struct flow){.listener = listener, .member = member, .seen = now, .introduced = now};
    return draft;
}

static __always_inline void aim_at(struct flow *flow, const struct tuple *key, const struct listener *listener,
                                   const struct member *member)
{
    flow->to = *key;
    flow->to.destination = member->address;
    if (!listener->keeps_port)
        flow->to.destination_port = member->port;
    if (member->way == WAY_OWN)
        flow->state |= TO_OWN_SOCKET;
}

// Only the destination changes, and the stack delivers. Replies are translated back as they leave.
static __always_inline bool add_passing(struct __sk_buff *skb, struct draft *draft, __u16 mss)
{
    struct flow *flow = &draft->flow;
    draft->reply = (struct flow){.action = PASS, .limit = mss};
    flow->action = PASS;
    flow->to.hook = EGRESS;
    return add_flow(skb);
}

static __always_inline bool add_nat(struct __sk_buff *skb, const struct tuple *key, struct draft *draft,
                                    const struct route *route, const struct interface *arrival)
{
    struct flow *flow = &draft->flow;
    draft->reply = (struct flow){.action = SEND, .interface = skb->ifindex, .limit = arrival->mtu};
    if (arrival->mask && is_ipv4(&key->source) && (key->source.word[3] & arrival->mask) == arrival->network)
        draft->reply.state = ON_LINK;
    flow->action = SEND;
    flow->interface = route->interface;
    flow->limit = route->mtu;
    flow->to.source = route->source;
    flow->to.source_port = 0;
    return add_flow(skb);
}

// Replaces the source too, as a passing flow leaves the stack. So netfilter judges the true client.
static __always_inline bool add_masking(struct __sk_buff *skb, struct draft *draft, const struct route *route)
{
    struct flow *flow = &draft->flow;
    draft->key = flow->to;
    struct flow *stale = bpf_map_lookup_elem(&flows, &draft->key);
    if (stale)
        forget(&draft->key, stale);
    draft->reply = (struct flow){.action = PASS};
    flow->role = MASKING;
    flow->state &= ~COUNTED;
    flow->to.source = route->source;
    flow->to.source_port = 0;
    flow->to.hook = INGRESS;
    return add_flow(skb);
}

static __always_inline bool add_towards(struct __sk_buff *skb, const struct tuple *key, struct draft *draft,
                                        const struct listener *listener, const struct member *member,
                                        const struct interface *arrival)
{
    struct flow *flow = &draft->flow;
    // Replies to this machine's own pods come back by themselves, so those flows need no other machine's help.
    if (member->way == WAY_PEER && !arrival->is_inside) {
        flow->action = HAND;
        flow->to.destination = member->machine;
        return !bpf_map_update_elem(&flows, &draft->key, flow, BPF_NOEXIST);
    }
    aim_at(flow, key, listener, member);
    struct route *route = bpf_map_lookup_elem(&routes, &member->address);
    if (member->way == WAY_NAT && !arrival->is_inside)
        return route && add_nat(skb, key, draft, route, arrival);
    if (!add_passing(skb, draft, 0))
        return false;

    // A member beside its client would answer it straight, and untranslated.
    bool needs_masking = member->way == WAY_NAT || (member->way == WAY_LOCAL && route &&
                                                    (listener->hides_client || route->interface == skb->ifindex));
    if (!needs_masking || (route && add_masking(skb, draft, route)))
        return true;
    draft->key = *key;
    struct flow *half = bpf_map_lookup_elem(&flows, &draft->key);
    if (half) {
        half->state = 0;
        forget(key, half);
    }
    return false;
}

VERIFIED_ALONE int add_counted(struct __sk_buff *skb, const struct packet *packet, const struct listener *listener,
                               const struct member_key *chosen, __u32 state)
{
    if (!packet || !listener || !chosen)
        return false;
    struct member *member = find_member(chosen->listener, chosen->member);
    struct interface *arrival = find_interface(skb->ifindex);
    struct draft *draft = start_draft(&packet->tuple, chosen->listener, chosen->member);
    if (!member || !arrival || !draft)
        return false;
    draft->flow.state = state | COUNTED | (arrival->is_inside ? 0 : OUTSIDE);
    if (!add_towards(skb, &packet->tuple, draft, listener, member, arrival))
        return false;
    count_open(chosen->listener, 0, 1);
    count_open(chosen->listener, chosen->member, 1);
    return true;
}

enum admission { ADMITTED, LEFT, REFUSED };

// `declined` is the member that has refused this SYN before, or 0.
VERIFIED_ALONE int admit(struct __sk_buff *skb, const struct packet *packet, __u32 declined)
{
    if (!packet)
        return LEFT;
    struct member_key chosen = {has_ports(packet) ? find_listener(&packet->tuple) : 0};
    struct listener *listener = chosen.listener ? bpf_map_lookup_elem(&listeners, &chosen.listener) : NULL;
    if (!listener || !listener->slots)
        return LEFT;
    struct counters *own = bpf_map_lookup_elem(&counters, &chosen);
    struct interface *arrival = find_interface(skb->ifindex);
    if (!own || !arrival || arrival->skips_egress ||
        (listener->is_restricted && !is_allowed(chosen.listener, &packet->tuple.source)))
        return LEFT;

    // Any other TCP packet is either the proxy's, or of a connection that began while another machine held the
    // address. For that one, the same hash finds the same machine, which knows the rest.
    bool is_new = packet->tuple.protocol == IPPROTO_UDP || is_syn(packet);
    if (!is_new) {
        __u32 state = is_hashed(listener) ? socket_state(skb, &packet->tuple) : BPF_TCP_ESTABLISHED;
        if (state && state != BPF_TCP_LISTEN)
            return LEFT;
    } else if (!is_within_rate(listener, own)) {
        __sync_fetch_and_add(&own->refused, 1);
        return REFUSED;
    }

    chosen.member = declined ? other_member(chosen.listener, declined, packet->tuple.source_port)
                             : choose(chosen.listener, listener, own, &packet->tuple);
    struct member *member = bpf_map_lookup_elem(&members, &chosen);
    if (!member || member->way == WAY_PROXY)
        return LEFT;
    if (!is_new && (member->way != WAY_PEER || arrival->is_inside))
        return LEFT;
    if (own->open < listener->most_open && add_counted(skb, packet, listener, &chosen, declined ? RETRIED : 0))
        return ADMITTED;
    __sync_fetch_and_add(&own->overflowed, 1);
    return LEFT;
}

// A connection that ends while another machine holds the address leaves its flow here. If the client has used the
// port again by the time that the address returns, the hash knows the member, and the flow does not.
VERIFIED_ALONE int is_superseded(const struct flow *flow, const struct packet *packet)
{
    if (!flow || !packet || since(flow->seen, now_ms()) < PAUSE_MS)
        return false;
    __u64 id = flow->listener;
    struct listener *listener = bpf_map_lookup_elem(&listeners, &id);
    return listener && listener->slots && is_hashed(listener) &&
           choose(id, listener, counters_of(id, 0), &packet->tuple) != flow->member;
}

// Whether the flow's member is gone, or can no longer be reached as the flow reaches it.
static __always_inline bool is_out_of_reach(const struct flow *flow, const struct member *member)
{
    return !member || (flow->action == HAND && member->way != WAY_PEER);
}

// For a SYN. A pod's own machine is the first to learn of its deletion, and then overrules the holder's choice.
static __always_inline bool needs_other_member(const struct flow *flow)
{
    struct member *member = find_member(flow->listener, flow->member);
    return is_out_of_reach(flow, member) ||
           (!(flow->state & ESTABLISHED) && (flow->state & DECLINED || !member->is_eligible));
}

// Whether a packet towards the member must have a member chosen anew.
static __always_inline bool is_outdated(const struct flow *flow, const struct packet *packet)
{
    if (flow->role & (REPLY | MASKING) || !has_ports(packet))
        return false;
    if (packet->tuple.protocol == IPPROTO_TCP) {
        if (is_syn(packet) && (is_closed(flow) || needs_other_member(flow)))
            return true;
        return packet->sequence - flow->sequence + WIDEST_WINDOW > 2 * WIDEST_WINDOW && is_superseded(flow, packet);
    }
    struct member *member = find_member(flow->listener, flow->member);
    return is_out_of_reach(flow, member) || !member->is_alive ||
           (member->is_restricted && !is_allowed(flow->listener, &packet->tuple.source));
}

// Makes a flow to the member that another machine has chosen. If this one can't, it chooses for itself.
VERIFIED_ALONE int admit_guest(struct __sk_buff *skb, const struct packet *packet, __u32 id, __u16 mss)
{
    if (!packet)
        return 0;
    __u64 listener_id = find_listener(&packet->tuple);
    struct listener *listener = bpf_map_lookup_elem(&listeners, &listener_id);
    struct member *member = find_member(listener_id, id);
    if (!listener || !member || (member->way != WAY_LOCAL && member->way != WAY_OWN) ||
        (packet->tuple.protocol == IPPROTO_UDP && !member->is_alive))
        return 0;
    struct draft *draft = start_draft(&packet->tuple, listener_id, id);
    if (!draft)
        return 0;
    struct flow *known = bpf_map_lookup_elem(&flows, &draft->key);
    if (known && known->action == PASS && known->member == id && !is_closed(known))
        return 0;
    if (known)
        forget(&packet->tuple, known);
    draft->flow.role = GUEST;
    draft->flow.state = mss & MSS_RETRIED ? RETRIED : 0;
    aim_at(&draft->flow, &packet->tuple, listener, member);
    return add_passing(skb, draft, mss & ~MSS_RETRIED);
}
