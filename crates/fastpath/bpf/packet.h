// Reading a packet's tuple, and writing another in its place.
//
// Everything goes through helpers. A direct write anywhere would have the kernel copy every cloned packet first,
// the machine's own included. Their buffers start zeroed, or the verifier would ask for CAP_PERFMON.
#pragma once

#include <linux/if_ether.h>
#include <linux/in.h>
#include <linux/in6.h>
#include <linux/ip.h>
#include <linux/ipv6.h>

#include "tables.h"

// Verdicts, the same for tcx and clsact. NEXT lets later programs see the packet, and then the stack.
#define NEXT -1
#define DROP 2

// Marks that ingress leaves for egress in a packet's tc_index, which nothing else uses.
// The packet was sent straight out, so egress need not look at it.
#define SENT_ON 0x4c4c
// The packet is towards a member, and its flow may bypass the stack.
#define TO_LEARN_FROM 0x4c4d

#define FAMILY_IPV4 2
#define FAMILY_IPV6 10

#define TCP_FIN 0x01
#define TCP_SYN 0x02
#define TCP_RST 0x04
#define TCP_ACK 0x10
#define TCP_CHECKSUM 16
#define UDP_CHECKSUM 6
#define UDP_HEADER 8
#define ICMP_CHECKSUM 2
#define ICMP_HEADER 8

#define IPV4_DONT_FRAGMENT 0x4000
#define IPV4_MORE_FRAGMENTS 0x2000
#define IPV4_OFFSET 0x1fff

enum kind {
    WHOLE,
    FIRST_FRAGMENT,
    // It has no transport header; its ports are those of its first fragment.
    LATER_FRAGMENT,
    // An ICMP error. Its tuple is the reverse of the packet that it quotes, since it travels the other way.
    ERROR,
};

struct packet {
    struct tuple tuple;
    // From the network header on.
    __u32 length;
    __u32 fragment_id;
    __u32 sequence, acknowledged;
    // Offsets. Of an error, the first two are the quoted packet's.
    __u16 network, transport, payload, outer, icmp;
    __u16 header_checksum;
    __u8 kind;
    __u8 is_ipv6;
    __u8 ttl;
    __u8 tcp_flags;
    __u8 may_fragment;
    // An error that says "administratively prohibited", as a firewall's does.
    __u8 is_prohibition;
    __u16 padding;
};

static __always_inline bool same_address(const struct address *a, const struct address *b)
{
    return !((a->word[0] ^ b->word[0]) | (a->word[1] ^ b->word[1]) | (a->word[2] ^ b->word[2]) |
             (a->word[3] ^ b->word[3]));
}

static __always_inline struct address from_ipv4(__be32 address)
{
    return (struct address){{0, 0, bpf_htonl(0xffff), address}};
}

static __always_inline bool is_ipv4(const struct address *address)
{
    return !(address->word[0] | address->word[1]) && address->word[2] == bpf_htonl(0xffff);
}

static __always_inline void reverse(struct tuple *out, const struct tuple *in)
{
    out->source = in->destination;
    out->destination = in->source;
    out->source_port = in->destination_port;
    out->destination_port = in->source_port;
    out->protocol = in->protocol;
    out->hook = in->hook;
    out->padding = 0;
}

static __always_inline bool is_syn(const struct packet *packet)
{
    return (packet->tcp_flags & (TCP_SYN | TCP_ACK | TCP_RST)) == TCP_SYN;
}

static __always_inline bool has_ports(const struct packet *packet)
{
    return packet->kind == WHOLE || packet->kind == FIRST_FRAGMENT;
}

static __always_inline bool parse_ipv4(struct __sk_buff *skb, struct packet *packet)
{
    struct iphdr ip = {};
    if (bpf_skb_load_bytes(skb, packet->network, &ip, sizeof ip) || ip.version != 4 || ip.ihl < 5)
        return false;
    __u16 fragment = bpf_ntohs(ip.frag_off);
    packet->tuple.source = from_ipv4(ip.saddr);
    packet->tuple.destination = from_ipv4(ip.daddr);
    packet->tuple.protocol = ip.protocol;
    packet->transport = packet->network + ip.ihl * 4;
    packet->length = bpf_ntohs(ip.tot_len);
    packet->ttl = ip.ttl;
    packet->header_checksum = ip.check;
    packet->fragment_id = ip.id;
    packet->may_fragment = !(fragment & IPV4_DONT_FRAGMENT);
    packet->kind = fragment & IPV4_OFFSET ? LATER_FRAGMENT : fragment & IPV4_MORE_FRAGMENTS ? FIRST_FRAGMENT : WHOLE;
    return true;
}

// A packet with any other extension header has no protocol that is known here, and is left to the stack.
static __always_inline bool parse_ipv6(struct __sk_buff *skb, struct packet *packet)
{
    struct {
        __be32 version;
        __be16 length;
        __u8 protocol, ttl;
    } ip = {};
    if (bpf_skb_load_bytes(skb, packet->network, &ip, sizeof ip) ||
        bpf_skb_load_bytes(skb, packet->network + sizeof ip, &packet->tuple, 2 * sizeof(struct address)))
        return false;
    // Such a packet would pass for IPv4 in every table.
    if (is_ipv4(&packet->tuple.source) || is_ipv4(&packet->tuple.destination))
        return false;
    packet->tuple.protocol = ip.protocol;
    packet->transport = packet->network + sizeof(struct ipv6hdr);
    packet->length = sizeof(struct ipv6hdr) + bpf_ntohs(ip.length);
    packet->ttl = ip.ttl;
    packet->kind = WHOLE;
    if (ip.protocol == IPPROTO_FRAGMENT) {
        struct {
            __u8 protocol, reserved;
            __be16 offset;
            __u32 id;
        } fragment = {};
        if (bpf_skb_load_bytes(skb, packet->transport, &fragment, sizeof fragment))
            return false;
        packet->tuple.protocol = fragment.protocol;
        packet->transport += sizeof fragment;
        packet->fragment_id = fragment.id;
        packet->kind = bpf_ntohs(fragment.offset) >> 3 ? LATER_FRAGMENT : FIRST_FRAGMENT;
    }
    return true;
}

static __always_inline bool parse_ip(struct __sk_buff *skb, struct packet *packet)
{
    return packet->is_ipv6 ? parse_ipv6(skb, packet) : parse_ipv4(skb, packet);
}

static __noinline bool parse_error(struct __sk_buff *skb, struct packet *packet)
{
    __u8 head[2] = {};
    if (packet->kind != WHOLE || bpf_skb_load_bytes(skb, packet->transport, head, sizeof head))
        return false;
    __u8 type = head[0], code = head[1];
    packet->is_prohibition = packet->is_ipv6 ? type == 1 && code == 1 : type == 3 && (code == 10 || code == 13);
    // Unreachable, too big, time exceeded and parameter problem.
    if (packet->is_ipv6 ? type < 1 || type > 4 : type != 3 && type != 11 && type != 12)
        return false;
    struct packet quoted = {.is_ipv6 = packet->is_ipv6, .network = packet->transport + ICMP_HEADER};
    if (!parse_ip(skb, &quoted) || !has_ports(&quoted) ||
        !same_address(&quoted.tuple.source, &packet->tuple.destination) ||
        bpf_skb_load_bytes(skb, quoted.transport, &quoted.tuple.source_port, sizeof(struct ports)))
        return false;
    quoted.tuple.hook = packet->tuple.hook;
    reverse(&packet->tuple, &quoted.tuple);
    packet->icmp = packet->transport;
    packet->network = quoted.network;
    packet->transport = quoted.transport;
    packet->kind = ERROR;
    return true;
}

// Every first fragment is noted, whoever it is for, so that a reused ID never finds another datagram's ports.
static __noinline bool track_fragment(struct packet *packet)
{
    struct fragment_key key = {packet->tuple.source, packet->tuple.destination, packet->fragment_id};
    struct ports own = {packet->tuple.source_port, packet->tuple.destination_port};
    if (packet->kind == FIRST_FRAGMENT)
        return !bpf_map_update_elem(&fragments, &key, &own, BPF_ANY);
    struct ports *known = bpf_map_lookup_elem(&fragments, &key);
    if (!known)
        return false;
    packet->tuple.source_port = known->source;
    packet->tuple.destination_port = known->destination;
    return true;
}

// False for what can't belong to a flow. `packet` comes zeroed, but for its hook and its `network` offset.
VERIFIED_ALONE int parse(struct __sk_buff *skb, struct packet *packet)
{
    if (!packet)
        return false;
    packet->outer = packet->network;
    packet->is_ipv6 = skb->protocol == bpf_htons(ETH_P_IPV6);
    if ((!packet->is_ipv6 && skb->protocol != bpf_htons(ETH_P_IP)) || !parse_ip(skb, packet))
        return false;
    // A merged packet can be longer than its header can say.
    if (skb->gso_size)
        packet->length = skb->len - packet->network;

    __u8 protocol = packet->tuple.protocol;
    if (protocol == (packet->is_ipv6 ? IPPROTO_ICMPV6 : IPPROTO_ICMP))
        return parse_error(skb, packet);
    if (protocol == IPPROTO_TCP) {
        struct {
            struct ports ports;
            __be32 sequence, acknowledged;
            __u8 words, flags;
        } tcp = {};
        if (packet->kind != WHOLE || bpf_skb_load_bytes(skb, packet->transport, &tcp, sizeof tcp))
            return false;
        packet->tuple.source_port = tcp.ports.source;
        packet->tuple.destination_port = tcp.ports.destination;
        packet->sequence = bpf_ntohl(tcp.sequence);
        packet->acknowledged = bpf_ntohl(tcp.acknowledged);
        packet->tcp_flags = tcp.flags;
        packet->payload = packet->transport + (tcp.words >> 4) * 4;
        return true;
    }
    if (protocol != IPPROTO_UDP)
        return false;
    packet->payload = packet->transport + (packet->kind == LATER_FRAGMENT ? 0 : UDP_HEADER);
    if (has_ports(packet) &&
        bpf_skb_load_bytes(skb, packet->transport, &packet->tuple.source_port, sizeof(struct ports)))
        return false;
    return packet->kind == WHOLE || track_fragment(packet);
}

static __always_inline __u16 fold(__u32 sum)
{
    sum = (sum & 0xffff) + (sum >> 16);
    return ~(sum + (sum >> 16));
}

static __always_inline __u32 halves(__u32 word)
{
    return (word >> 16) + (word & 0xffff);
}

// A transport checksum and how to update it. At offset 0 there is none.
struct checksum {
    __u32 offset, flags;
};

// Writes the addresses of `to` over those of `from`, in the IP header at `network`.
static __always_inline long set_addresses(struct __sk_buff *skb, bool is_ipv6, __u32 network, const struct tuple *from,
                                          const struct tuple *to, struct checksum sum)
{
    const __u32 both = 2 * sizeof(struct address);
    __u32 change = bpf_csum_diff((__be32 *)from, both, (__be32 *)to, both, 0);
    if (sum.offset && bpf_l4_csum_replace(skb, sum.offset, 0, change, sum.flags))
        return -1;
    if (is_ipv6) {
        // An update of the pseudo-header takes the change out of a received packet's running sum, as if an IPv4
        // header checksum had cancelled it. IPv6 has none, so the store puts it back.
        __u64 flags = !sum.offset || sum.flags & BPF_F_PSEUDO_HDR ? BPF_F_RECOMPUTE_CSUM : 0;
        return bpf_skb_store_bytes(skb, network + offsetof(struct ipv6hdr, saddr), to, both, flags);
    }
    __be32 pair[2] = {to->source.word[3], to->destination.word[3]};
    return bpf_l3_csum_replace(skb, network + offsetof(struct iphdr, check), 0, change, 0) ||
           bpf_skb_store_bytes(skb, network + offsetof(struct iphdr, saddr), pair, sizeof pair, 0);
}

static __always_inline long set_ports(struct __sk_buff *skb, __u32 transport, const struct tuple *from,
                                      const struct tuple *to, struct checksum sum)
{
    __u32 old = *(__u32 *)&from->source_port, new = *(__u32 *)&to->source_port;
    return old != new && (bpf_l4_csum_replace(skb, sum.offset, old, new, sum.flags | sizeof new) ||
                          bpf_skb_store_bytes(skb, transport, &new, sizeof new, 0));
}

static __noinline long translate_error(struct __sk_buff *skb, const struct packet *packet, const struct tuple *to)
{
    // Only ICMPv6 has a pseudo-header. In IPv4 the quoted header's own checksum cancels its new addresses.
    __u32 offset = packet->icmp + ICMP_CHECKSUM, for_addresses = packet->is_ipv6 ? offset : 0;
    struct tuple old = {.destination = packet->tuple.destination, .source = from_ipv4(0)}, new = *to;
    if (packet->is_ipv6
            ? bpf_skb_load_bytes(skb, packet->outer + offsetof(struct ipv6hdr, saddr), &old.source, 16)
            : bpf_skb_load_bytes(skb, packet->outer + offsetof(struct iphdr, saddr), &old.source.word[3], 4))
        return -1;
    // Where the flow keeps its source, so does the router that complains.
    if (same_address(&to->source, &packet->tuple.source))
        new.source = old.source;
    if (set_addresses(skb, packet->is_ipv6, packet->outer, &old, &new,
                      (struct checksum){for_addresses, BPF_F_PSEUDO_HDR}))
        return -1;
    reverse(&old, &packet->tuple);
    reverse(&new, to);
    return set_addresses(skb, packet->is_ipv6, packet->network, &old, &new, (struct checksum){for_addresses, 0}) ||
           set_ports(skb, packet->transport, &old, &new, (struct checksum){offset, 0});
}

// Machines that disagree about a flow could otherwise pass its packets round for ever.
static __always_inline long count_hop(struct __sk_buff *skb, const struct packet *packet)
{
    __u8 ttl = packet->ttl - 1;
    if (packet->ttl <= 1)
        return -1;
    if (packet->is_ipv6)
        return bpf_skb_store_bytes(skb, packet->outer + offsetof(struct ipv6hdr, hop_limit), &ttl, 1,
                                   BPF_F_RECOMPUTE_CSUM);
    return bpf_l3_csum_replace(skb, packet->outer + offsetof(struct iphdr, check), bpf_htons(packet->ttl << 8),
                               bpf_htons(ttl << 8), 2) ||
           bpf_skb_store_bytes(skb, packet->outer + offsetof(struct iphdr, ttl), &ttl, 1, 0);
}

// The usual packet, with half the calls: one store covers everything from the TTL to the ports.
static __always_inline long translate_plain_ipv4(struct __sk_buff *skb, const struct packet *packet,
                                                 const struct tuple *to, bool is_hop, struct checksum sum)
{
    const struct tuple *from = &packet->tuple;
    struct {
        __u8 ttl, protocol;
        __u16 checksum;
        __be32 source, destination;
        __u32 ports;
    } new = {packet->ttl - is_hop, from->protocol,          0,
             to->source.word[3],   to->destination.word[3], *(__u32 *)&to->source_port};
    __u32 old_ports = *(__u32 *)&from->source_port;
    __u32 change = halves(~from->source.word[3]) + halves(~from->destination.word[3]) + halves(new.source) +
                   halves(new.destination);
    new.checksum = fold((__u16)~packet->header_checksum + change + (is_hop ? (__u16)~bpf_htons(1 << 8) : 0));
    return (is_hop && packet->ttl <= 1) ||
           bpf_l4_csum_replace(skb, sum.offset, 0, change, sum.flags | BPF_F_PSEUDO_HDR) ||
           bpf_l4_csum_replace(skb, sum.offset, old_ports, new.ports, sum.flags | sizeof new.ports) ||
           bpf_skb_store_bytes(skb, packet->network + offsetof(struct iphdr, ttl), &new, sizeof new, 0);
}

// The helpers know whether a checksum is finished or left to the network card.
VERIFIED_ALONE long translate(struct __sk_buff *skb, const struct packet *packet, const struct tuple *to, int is_hop)
{
    if (!packet || !to)
        return -1;
    bool is_udp = packet->tuple.protocol == IPPROTO_UDP;
    struct checksum sum = {
        has_ports(packet) ? packet->transport + (is_udp ? UDP_CHECKSUM : TCP_CHECKSUM) : 0,
        is_udp ? BPF_F_MARK_MANGLED_0 : 0,
    };
    if (!packet->is_ipv6 && has_ports(packet) && packet->transport == packet->network + sizeof(struct iphdr))
        return translate_plain_ipv4(skb, packet, to, is_hop, sum);
    if (is_hop && count_hop(skb, packet))
        return -1;
    if (packet->kind == ERROR)
        return translate_error(skb, packet, to);
    return set_addresses(skb, packet->is_ipv6, packet->network, &packet->tuple, to,
                         (struct checksum){sum.offset, sum.flags | BPF_F_PSEUDO_HDR}) ||
           (sum.offset && set_ports(skb, packet->transport, &packet->tuple, to, sum));
}
