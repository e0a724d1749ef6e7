// A packet of a connection that began on another machine, a leaver, before that gave the address up.
//
// The new holder keeps no state for it. It sends the packet to each leaver in turn, through the tunnel. A leaver takes
// the packet if it knows the connection, and otherwise sends it back.
#pragma once

#include "forward.h"

// With no member in an introduction, its MSS has one of these, plus the leaver's place in the asker's list.
#define IS_IT_YOURS 0x0100
#define NOT_MINE 0x0200
#define PLACE 0x00ff

// A tuple that has been silent for this long is asked about again.
#define STRANGER_MS 5000

static __always_inline struct leavers *get_leavers(void)
{
    __u32 only = 0;
    return bpf_map_lookup_elem(&leavers, &only);
}

// An index into an array whose size is a power of two. The compiler would drop a mask that it knows to be needless,
// and older verifiers need to see it on the whole register.
static __always_inline __u64 within(__u64 index, __u64 size)
{
    asm volatile("" : "+r"(index));
    return index & (size - 1);
}

// The place of the next leaver that may have the connection, or MAX_LEAVERS.
VERIFIED_ALONE __u32 next_leaver(const struct packet *packet, __u32 from)
{
    struct leavers *all = get_leavers();
    if (!packet || !all)
        return MAX_LEAVERS;
    __u32 bit = bpf_ntohl(packet->tuple.destination.word[3]) % 128 + (packet->tuple.protocol == IPPROTO_UDP ? 128 : 0);
    __u64 byte = within(bit / 8, sizeof all->list->kept);
    for (__u32 place = 0; place < MAX_LEAVERS; place++)
        if (place >= from && all->list[place].kept[byte] >> bit % 8 & 1)
            return place;
    return MAX_LEAVERS;
}

VERIFIED_ALONE int is_proxied(struct __sk_buff *skb, const struct packet *packet)
{
    if (!packet)
        return false;
    struct tuple key = packet->tuple;
    if (key.protocol == IPPROTO_UDP)
        return bpf_map_lookup_elem(&proxied_flows, &key) != NULL;
    __u32 state = socket_state(skb, &key);
    return state && state != BPF_TCP_LISTEN;
}

// Sends the packet to the next leaver that may have its connection. Returns NEXT if there is none.
VERIFIED_ALONE int ask_leaver(struct __sk_buff *skb, const struct packet *packet, __u32 from)
{
    __u32 place = next_leaver(packet, from);
    struct leavers *all = get_leavers();
    if (!packet || !all || place >= MAX_LEAVERS)
        return NEXT;
    const struct address *machine = &all->list[within(place, MAX_LEAVERS)].machine;
    struct route *route = find_route(machine);
    if (!route)
        return NEXT;
    // The connection's MSS left no room for a tunnel. Fragments need no help from the client, but IPv6 has none here.
    bool may_fragment = is_ipv4(machine);
    __u32 mtu = route->mtu - TUNNEL_OVERHEAD_IPV6;
    if (!may_fragment && wire_size(skb, packet) > mtu)
        return handle_too_big(skb, packet, mtu);
    if (trim(skb, packet) || count_hop(skb, packet))
        return DROP;
    return enter_tunnel(skb, machine, 0, IS_IT_YOURS | place, may_fragment);
}

// For a packet with no flow: whether only a leaver can know its connection.
VERIFIED_ALONE int is_for_leavers(struct __sk_buff *skb, const struct packet *packet)
{
    if (!packet || is_syn(packet) || next_leaver(packet, 0) >= MAX_LEAVERS || !find_listener(&packet->tuple))
        return false;
    struct interface *arrival = find_interface(skb->ifindex);
    if (!arrival || arrival->is_inside || is_proxied(skb, packet))
        return false;
    struct tuple key = packet->tuple;
    __u32 now = now_ms(), *seen = bpf_map_lookup_elem(&strangers, &key);
    if (!seen || since(*seen, now) >= STRANGER_MS)
        return true;
    *seen = now;
    return false;
}

static __noinline bool find_sender(struct __sk_buff *skb, struct address *sender)
{
    struct bpf_tunnel_key key = {};
    const __u32 size = offsetof(struct bpf_tunnel_key, tunnel_label);
    if (!bpf_skb_get_tunnel_key(skb, &key, size, 0)) {
        *sender = from_ipv4(bpf_htonl(key.remote_ipv4));
        return true;
    }
    if (bpf_skb_get_tunnel_key(skb, &key, size, BPF_F_TUNINFO_IPV6))
        return false;
    __builtin_memcpy(sender, key.remote_ipv6, sizeof *sender);
    return true;
}

// For IS_IT_YOURS. Returns NEXT if this machine takes the packet.
VERIFIED_ALONE int answer_holder(struct __sk_buff *skb, const struct packet *packet, __u32 place)
{
    struct address asker = {};
    if (!packet || !find_sender(skb, &asker))
        return DROP;
    struct tuple key = packet->tuple;
    struct flow *flow = bpf_map_lookup_elem(&flows, &key);
    // A flow that leads to the asker would only bring the packet back here.
    if (flow ? flow->action != HAND || !same_address(&flow->to.destination, &asker) : is_proxied(skb, packet))
        return NEXT;
    return enter_tunnel(skb, &asker, 0, NOT_MINE | place, true);
}

// For NOT_MINE. Returns NEXT if no leaver is left to ask, and this machine takes the packet.
VERIFIED_ALONE int ask_further(struct __sk_buff *skb, const struct packet *packet, __u32 place)
{
    int verdict = ask_leaver(skb, packet, place + 1);
    if (!packet || verdict != NEXT)
        return verdict;
    struct tuple key = packet->tuple;
    __u32 now = now_ms();
    return bpf_map_update_elem(&strangers, &key, &now, BPF_ANY) ? DROP : NEXT;
}
