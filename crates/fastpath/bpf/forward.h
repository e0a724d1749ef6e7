// A packet that has a flow, on its way in.
#pragma once

#include "bypass.h"

// UDP has no SYN to name the member in. A flow's datagrams take the tunnel for this long after it starts or resumes
// from a pause, so that none overtakes the first.
#define INTRODUCTION_MS 50

// Outer IP, UDP, VXLAN and inner Ethernet.
#define TUNNEL_OVERHEAD_IPV4 50
#define TUNNEL_OVERHEAD_IPV6 70

// Stands in the place of the inner frame's two MAC addresses. Machines of two releases exchange it.
struct introduction {
    __u32 member;
    __be16 mss;
    // Made from the machines' secret. Without it, anyone could send packets from an allowed source.
    __u8 cookie[6];
};

static __always_inline int pass(struct __sk_buff *skb, const struct packet *packet, struct flow *flow)
{
    note(flow, packet, now_ms());
    if (translate(skb, packet, &flow->to, false))
        return DROP;
    if (flow->state & MAY_BYPASS)
        skb->tc_index = TO_LEARN_FROM;
    // On a bridge, conntrack has already seen the old tuple. Arriving again clears that, but it also clears the leave
    // that an IPv6 datagram has to be fragmented anew, if the bridge has put it together.
    struct interface *arrival = find_interface(skb->ifindex);
    if (!arrival || !arrival->is_bridge || (packet->is_ipv6 && wire_size(skb, packet) > arrival->mtu))
        return NEXT;
    return bpf_redirect(skb->ifindex, BPF_F_INGRESS);
}

static __always_inline int send_to(__u32 interface, const struct address *next_hop)
{
    struct bpf_redir_neigh next = {.nh_family = FAMILY_IPV6};
    __builtin_memcpy(next.ipv6_nh, next_hop, sizeof next.ipv6_nh);
    if (is_ipv4(next_hop)) {
        next.nh_family = FAMILY_IPV4;
        next.ipv4_nh = next_hop->word[3];
    }
    return bpf_redirect_neigh(interface, &next, sizeof next, 0);
}

static __always_inline int send(struct __sk_buff *skb, const struct packet *packet, struct flow *flow)
{
    struct route *route = flow->role & REPLY ? NULL : find_route(&flow->to.destination);
    __u32 mtu = route ? route->mtu : flow->limit;
    if (wire_size(skb, packet) > mtu)
        return handle_too_big(skb, packet, mtu);
    note(flow, packet, now_ms());
    if (trim(skb, packet) || translate(skb, packet, &flow->to, true))
        return DROP;
    skb->tc_index = SENT_ON;
    if (route)
        return send_to(route->interface, &route->next_hop);
    // With no next hop the kernel walks its rules and routes, which is the dearest step of all.
    if (flow->state & ON_LINK)
        return send_to(flow->interface, &flow->to.destination);
    return bpf_redirect_neigh(flow->interface, NULL, 0, 0);
}

static __noinline int enter_tunnel(struct __sk_buff *skb, const struct address *machine, __u32 member, __u16 mss,
                                   bool may_fragment)
{
    struct settings *own = get_settings();
    if (!own)
        return DROP;
    struct introduction introduction = {member, bpf_htons(mss)};
    __builtin_memcpy(introduction.cookie, own->cookie, sizeof own->cookie);
    struct bpf_tunnel_key key = {.tunnel_ttl = 64};
    __u64 flags = may_fragment ? 0 : BPF_F_DONT_FRAGMENT;
    if (is_ipv4(machine)) {
        key.remote_ipv4 = bpf_ntohl(machine->word[3]);
    } else {
        __builtin_memcpy(key.remote_ipv6, machine, sizeof key.remote_ipv6);
        flags = BPF_F_TUNINFO_IPV6;
    }
    // Kernels before 5.19 refuse a key with the later fields.
    if (bpf_skb_store_bytes(skb, 0, &introduction, sizeof introduction, 0) ||
        bpf_skb_set_tunnel_key(skb, &key, offsetof(struct bpf_tunnel_key, local_ipv4), flags))
        return DROP;
    return bpf_redirect(own->tunnel, 0);
}

static __always_inline bool is_introducing(struct flow *flow, const struct packet *packet, __u32 now)
{
    if (packet->tuple.protocol == IPPROTO_TCP)
        return is_syn(packet);
    if (since(flow->seen, now) >= PAUSE_MS)
        flow->introduced = now;
    return (__u32)since(flow->introduced, now) < INTRODUCTION_MS;
}

// On one segment only what names the member takes the tunnel. The rest just gets the other machine's MAC address.
static __always_inline int hand(struct __sk_buff *skb, const struct packet *packet, struct flow *flow)
{
    struct route *route = find_route(&flow->to.destination);
    if (!route)
        return DROP;
    __u32 now = now_ms(), mtu = route->mtu;
    bool is_tunnelled = is_introducing(flow, packet, now) || !route->has_macs;
    // The tunnel's own packets can be fragmented in IPv4, which costs a datagram less than an ICMP error would.
    bool may_fragment = is_tunnelled && packet->tuple.protocol == IPPROTO_UDP && is_ipv4(&flow->to.destination) &&
                        !(packet->is_ipv6 && was_reassembled(skb, packet));
    if (is_tunnelled)
        mtu -= is_ipv4(&flow->to.destination) ? TUNNEL_OVERHEAD_IPV4 : TUNNEL_OVERHEAD_IPV6;
    if (!may_fragment && wire_size(skb, packet) > mtu)
        return handle_too_big(skb, packet, mtu);
    note(flow, packet, now);
    if (trim(skb, packet) || count_hop(skb, packet))
        return DROP;
    if (is_tunnelled) {
        __u32 mss = route->has_macs ? 0 : mtu - (packet->is_ipv6 ? 60 : 40);
        mss = (mss < MSS_RETRIED ? mss : 0) | (flow->state & RETRIED ? MSS_RETRIED : 0);
        return enter_tunnel(skb, &flow->to.destination, flow->member, mss, may_fragment);
    }
    skb->tc_index = SENT_ON;
    return bpf_skb_store_bytes(skb, 0, route->macs, sizeof route->macs, 0) ? DROP : bpf_redirect(route->interface, 0);
}

VERIFIED_ALONE int forward(struct __sk_buff *skb, const struct packet *packet, struct flow *flow)
{
    if (!packet || !flow || (packet->tcp_flags & TCP_RST && hides_refusal(flow)))
        return DROP;
    if (flow->action == PASS)
        return pass(skb, packet, flow);
    return flow->action == SEND ? send(skb, packet, flow) : hand(skb, packet, flow);
}
