// A lasting flow's packets go between the client's interface and the pod's without the network stack.
//
// The stack still decides. A packet bypasses it only if the same core has just seen one like it go through, and it
// then leaves just as that one did. So a change of policy, route or neighbour applies within BYPASS_MS.
#pragma once

#include "admit.h"
#include "mtu.h"

#define BYPASS_MS 1000
// src/loader.rs gives the map this size.
#define BYPASS_BITS 12

static __always_inline struct bypass *place_of(const struct tuple *tuple)
{
    __u32 sum = (tuple->source.word[3] * 31 + tuple->destination.word[3]) * 31 + *(__u32 *)&tuple->source_port;
    __u32 index = (sum ^ sum >> 16) * 0x9e3779b1 >> (32 - BYPASS_BITS);
    return bpf_map_lookup_elem(&bypasses, &index);
}

// The hooks may differ.
static __always_inline bool same_connection(const struct tuple *a, const struct tuple *b)
{
    return *(__u32 *)&a->source_port == *(__u32 *)&b->source_port && a->protocol == b->protocol &&
           same_address(&a->source, &b->source) && same_address(&a->destination, &b->destination);
}

// Conntrack must see a connection open and close, and only the stack handles fragments, options and the last hop.
static __always_inline bool is_ordinary(const struct packet *packet)
{
    return packet->kind == WHOLE && !(packet->tcp_flags & (TCP_SYN | TCP_FIN | TCP_RST)) && packet->ttl > 1 &&
           (packet->is_ipv6 || packet->transport == packet->network + sizeof(struct iphdr));
}

static __always_inline bool allows_bypass(__u32 index)
{
    struct interface *interface = find_interface(index);
    return interface && interface->allows_bypass;
}

// Returns NEXT for a packet that must go on as usual.
VERIFIED_ALONE int try_bypass(struct __sk_buff *skb, const struct packet *packet)
{
    struct bypass *known = packet ? place_of(&packet->tuple) : NULL;
    if (!known || !same_connection(&known->key, &packet->tuple) || known->arrival != skb->ifindex ||
        !is_ordinary(packet) || wire_size(skb, packet) > known->size)
        return NEXT;
    __u32 now = now_ms();
    struct flow *flow = now - known->learned < BYPASS_MS ? bpf_map_lookup_elem(&flows, &known->key) : NULL;
    if (!flow || !(flow->state & MAY_BYPASS) || flow->member != known->member || is_outdated(flow, packet))
        return NEXT;
    note(flow, packet, now);
    if (translate(skb, packet, &flow->to, true) || bpf_skb_store_bytes(skb, 0, known->macs, sizeof known->macs, 0))
        return DROP;
    skb->tc_index = SENT_ON;
    return bpf_redirect(known->departure, 0);
}

// At egress, notes how a packet came through the stack. `key` is that of its flow's entry.
static __always_inline void learn(struct __sk_buff *skb, const struct packet *packet, const struct tuple *key,
                                  __u32 member)
{
    struct bypass *place = place_of(key);
    if (!place || !is_ordinary(packet) || skb->vlan_present || packet->network != ETH_HLEN)
        return;
    __u32 now = now_ms();
    // Two busy flows would otherwise take the place from each other at every packet.
    if (now - place->learned < BYPASS_MS && !same_connection(&place->key, key))
        return;
    if (!allows_bypass(skb->ingress_ifindex) || !allows_bypass(skb->ifindex) ||
        bpf_skb_load_bytes(skb, 0, place->macs, sizeof place->macs))
        return;
    place->key = *key;
    place->member = member;
    place->arrival = skb->ingress_ifindex;
    place->departure = skb->ifindex;
    place->size = wire_size(skb, packet);
    place->learned = now;
}

VERIFIED_ALONE int learn_reply(struct __sk_buff *skb, const struct packet *packet, __u32 member)
{
    if (packet)
        learn(skb, packet, &packet->tuple, member);
    return 0;
}

// The packet has been translated, so its flow is found by way of the reply's entry.
VERIFIED_ALONE int learn_request(struct __sk_buff *skb, const struct packet *packet)
{
    if (!packet)
        return 0;
    struct tuple key;
    reverse(&key, &packet->tuple);
    struct flow *reply = bpf_map_lookup_elem(&flows, &key);
    if (reply && reply->role == REPLY) {
        reverse(&key, &reply->to);
        learn(skb, packet, &key, reply->member);
    }
    return 0;
}

// User space names a flow before it edits conntrack's entry, and again with `may_bypass` afterwards. So a connection
// that has taken the tuple in between is not mistaken for it.
struct finding {
    struct tuple key;
    __u32 member;
    __u32 may_bypass;
};

// Returns whether the list has ended.
VERIFIED_ALONE int take_finding(struct __sk_buff *skb, __u32 index)
{
    struct finding finding = {};
    if (bpf_skb_load_bytes(skb, ETH_HLEN + index * sizeof finding, &finding, sizeof finding))
        return 1;
    struct flow *flow = bpf_map_lookup_elem(&flows, &finding.key);
    if (!flow || flow->member != finding.member || flow->state & (CLIENT_FIN | MEMBER_FIN | RESET))
        return 0;
    if (!finding.may_bypass) {
        __sync_fetch_and_or(&flow->state, EXAMINED);
        return 0;
    }
    struct flow *reply = other_direction(flow);
    if (reply && flow->state & EXAMINED) {
        __sync_fetch_and_or(&flow->state, MAY_BYPASS | HAS_BYPASSED);
        __sync_fetch_and_or(&reply->state, MAY_BYPASS);
    }
    return 0;
}
