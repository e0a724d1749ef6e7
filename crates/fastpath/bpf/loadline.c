// The kernel path's programs. ARCHITECTURE.md shows how a packet goes through them, and `build` makes loadline.o.
#include <linux/if_packet.h>

#include "leavers.h"
#include "selftest.h"

// No helper that is only for GPL programs is used.
char declared_license[] SEC("license") = "Apache-2.0";

// On every Ethernet interface that is not part of another.
SEC("classifier")
int loadline_in(struct __sk_buff *skb)
{
    struct packet packet = {.tuple.hook = INGRESS, .network = ETH_HLEN};
    // A tagged packet comes again, on its VLAN's interface.
    if (skb->pkt_type != PACKET_HOST || skb->vlan_present || !parse(skb, &packet))
        return NEXT;
    int verdict = try_bypass(skb, &packet);
    if (verdict != NEXT)
        return verdict;
    struct flow *flow = find_flow(&packet);
    __u32 declined = 0;
    if (flow) {
        if (!is_outdated(flow, &packet))
            return forward(skb, &packet, flow);
        declined = flow->state & DECLINED && is_syn(&packet) ? flow->member : 0;
        forget(&packet.tuple, flow);
    } else if (may_be_test(&packet) && take_test(skb, &packet, false)) {
        return DROP;
    } else if (get_leavers() && is_for_leavers(skb, &packet)) {
        verdict = ask_leaver(skb, &packet, 0);
        if (verdict != NEXT)
            return verdict;
    }
    enum admission admission = admit(skb, &packet, declined);
    if (admission != ADMITTED)
        return admission == REFUSED ? DROP : NEXT;
    // One stray packet must not make a connection that lasts.
    if (!is_syn(&packet))
        packet.tcp_flags = 0;
    flow = bpf_map_lookup_elem(&flows, &packet.tuple);
    return flow ? forward(skb, &packet, flow) : NEXT;
}

static __always_inline int leave(struct __sk_buff *skb, __u16 network)
{
    __u32 mark = skb->tc_index;
    if (mark == SENT_ON || mark == TO_LEARN_FROM)
        skb->tc_index = 0;
    if (mark == SENT_ON)
        return NEXT;
    struct packet packet = {.tuple.hook = EGRESS, .network = network};
    if (!parse(skb, &packet))
        return NEXT;
    struct flow *flow = find_flow(&packet);
    if (packet.is_prohibition)
        note_rejection(&packet, flow);
    if (!flow) {
        if (mark == TO_LEARN_FROM)
            learn_request(skb, &packet);
        return NEXT;
    }
    if (flow->state & MAY_BYPASS)
        learn_reply(skb, &packet, flow->member);
    if (packet.tcp_flags & TCP_RST && hides_refusal(flow))
        return DROP;
    note(flow, &packet, now_ms());
    if (packet.tcp_flags & TCP_SYN && flow->limit)
        clamp_mss(skb, &packet, flow->limit);
    return translate(skb, &packet, &flow->to, false) ? DROP : NEXT;
}

SEC("classifier")
int loadline_out(struct __sk_buff *skb)
{
    return leave(skb, ETH_HLEN);
}

// On interfaces with no Ethernet header, such as WireGuard's. Replies may leave by them; clients there get the proxy.
SEC("classifier")
int loadline_bare(struct __sk_buff *skb)
{
    return leave(skb, 0);
}

// On the tunnel. The packet then arrives again on the uplink, like one that came by MAC address, so that
// reverse-path filters and netfilter rules see no difference.
SEC("classifier")
int loadline_guest(struct __sk_buff *skb)
{
    struct packet packet = {.tuple.hook = INGRESS, .network = ETH_HLEN};
    struct settings *own = get_settings();
    struct introduction introduction = {};
    if (!own || !own->uplink || bpf_skb_load_bytes(skb, 0, &introduction, sizeof introduction))
        return DROP;
    __u8 difference = 0;
    for (__u32 index = 0; index < sizeof own->cookie; index++)
        difference |= introduction.cookie[index] ^ own->cookie[index];
    if (difference || !parse(skb, &packet))
        return DROP;
    // No member has the ID 0, so a client's datagram can't pass for a test here.
    if (!introduction.member && may_be_test(&packet) && take_test(skb, &packet, true))
        return DROP;
    if (!find_listener(&packet.tuple))
        return DROP;
    if (former_flow_size)
        adopt(&packet);
    __u16 mss = bpf_ntohs(introduction.mss);
    if (!introduction.member && mss & (IS_IT_YOURS | NOT_MINE)) {
        int verdict =
            mss & IS_IT_YOURS ? answer_holder(skb, &packet, mss & PLACE) : ask_further(skb, &packet, mss & PLACE);
        if (verdict != NEXT)
            return verdict;
    } else if (has_ports(&packet) && (packet.tuple.protocol == IPPROTO_UDP || is_syn(&packet))) {
        admit_guest(skb, &packet, introduction.member, mss);
    }
    if (bpf_skb_store_bytes(skb, 0, own->uplink_mac, ETH_ALEN, 0) ||
        bpf_skb_store_bytes(skb, ETH_ALEN, own->uplink_mac, ETH_ALEN, 0))
        return DROP;
    return bpf_redirect(own->uplink, BPF_F_INGRESS);
}

// On Loadline's addresses only declared ports answer, whatever listens on all of the machine's addresses. A listener
// that could not bind its port, or has a range of them, gets its clients steered to the socket that it has.
SEC("sk_lookup")
int loadline_guard(struct bpf_sk_lookup *lookup)
{
    // Volatile, or the compiler reads through a pointer into the context, which the verifier forbids.
    volatile struct bpf_sk_lookup *context = lookup;
    struct address address = {
        {context->local_ip6[0], context->local_ip6[1], context->local_ip6[2], context->local_ip6[3]}};
    __be32 ipv4 = context->local_ip4;
    if (lookup->family == FAMILY_IPV4)
        address = from_ipv4(ipv4);
    struct port *port = find_port(&address, lookup->protocol, bpf_htons(lookup->local_port));
    if (!port)
        return SK_PASS;
    if (!port->is_steered)
        return port->listener ? SK_PASS : SK_DROP;
    struct bpf_sock *socket = bpf_map_lookup_elem(&sockets, &port->listener);
    if (!socket)
        return SK_DROP;
    long error = bpf_sk_assign(lookup, socket, 0);
    bpf_sk_release(socket);
    return error ? SK_DROP : SK_PASS;
}

struct expiry {
    struct tuple key;
    __u32 member;
    // How long both directions must have been silent.
    __u32 silence;
};

// src/sweeper.rs has the same number.
#define FLOWS_A_RUN 64

// Returns whether the list has ended.
VERIFIED_ALONE int expire_next(struct __sk_buff *skb, __u32 index)
{
    struct expiry expiry = {};
    if (bpf_skb_load_bytes(skb, ETH_HLEN + index * sizeof expiry, &expiry, sizeof expiry))
        return 1;
    struct flow *flow = bpf_map_lookup_elem(&flows, &expiry.key);
    if (!flow || flow->member != expiry.member)
        return 0;
    struct flow *other = other_direction(flow);
    __u32 now = now_ms();
    __s32 silence = expiry.silence;
    if (flow->role & REPLY) {
        if (!other && since(flow->seen, now) >= PORT_REST_MS)
            bpf_map_delete_elem(&flows, &expiry.key);
    } else if (!silence || (since(flow->seen, now) >= silence && (!other || since(other->seen, now) >= silence))) {
        forget(&expiry.key, flow);
    }
    return 0;
}

// Attached nowhere: user space runs it on a list of flows that looked finished. It looks again, since by now one
// may have woken, or given its key to a new connection.
SEC("classifier")
int loadline_expire(struct __sk_buff *skb)
{
    for (__u32 index = 0; index < FLOWS_A_RUN; index++)
        if (expire_next(skb, index))
            break;
    return 0;
}

// Attached nowhere: user space runs it on a list of flows that it has examined.
SEC("classifier")
int loadline_allow(struct __sk_buff *skb)
{
    for (__u32 index = 0; index < FLOWS_A_RUN; index++)
        if (take_finding(skb, index))
            break;
    return 0;
}
