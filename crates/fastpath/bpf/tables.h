// The maps. src/layout.rs has the same structs for user space.
//
// `flows`, `counters`, `traffic` and `affinity` are pinned and pass from one release to the next. Their keys never
// change, and their values grow only at the end, by fields for which zero is right. Each process fills the others anew.
#pragma once

#include <stdbool.h>

#include <linux/bpf.h>

#include <bpf/bpf_endian.h>
#include <bpf/bpf_helpers.h>

// The verifier checks a function that isn't static once, where it would otherwise follow every path through every
// caller, and give up. In return the function must return a number, and take any pointer for possibly NULL.
// Before Linux 6.2, what such a pointer leads to can't be a map's key or value either, and must be copied first.
#define VERIFIED_ALONE __noinline

// IPv4 is held as ::ffff:a.b.c.d, so that one code serves both families.
struct address {
    __be32 word[4];
};

enum hook { INGRESS, EGRESS };

struct tuple {
    struct address source, destination;
    __be16 source_port, destination_port;
    __u8 protocol;
    __u8 hook;
    __u16 padding;
};

enum action {
    // Translate, and leave the packet to the network stack and its netfilter rules.
    PASS,
    // Translate, and send it out at once.
    SEND,
    // Give it untouched to the machine at `to.destination`.
    HAND,
};

enum role {
    // An entry for packets towards the client. Its `state` has only ON_LINK and MAY_BYPASS.
    REPLY = 1,
    // Another machine chose the member, and counts the connection.
    GUEST = 2,
    // A second translation of a flow that PASS has already translated once.
    MASKING = 4,
};

enum state {
    ESTABLISHED = 1,
    CLIENT_FIN = 2,
    MEMBER_FIN = 4,
    RESET = 8,
    COUNTED = 16,
    ON_LINK = 32,
    // The member has refused the SYN, and the client was not told. Its next SYN gets another member.
    DECLINED = 64,
    // This is that other member, whose refusal does reach the client.
    RETRIED = 128,
    // The client is not a pod of this machine, so its packets go wherever the address does.
    OUTSIDE = 256,
    // Conntrack can do without most of this flow's packets.
    MAY_BYPASS = 512,
    // User space has begun to look at whether the flow may bypass the stack, and need not look again.
    EXAMINED = 1024,
    // MAY_BYPASS has been set at some time, so conntrack's entry may be out of step.
    HAS_BYPASSED = 2048,
    // The member is at one of this machine's own addresses, which only the stack can reach.
    TO_OWN_SOCKET = 4096,
};

// One direction of a connection. The other direction's key is `to`, reversed; HAND has no other.
struct flow {
    struct tuple to;
    __u64 listener;
    __u32 member;
    // Times are milliseconds of the coarse monotonic clock, and wrap.
    __u32 seen;
    union {
        // For UDP.
        __u32 introduced;
        // For TCP, the number of the sender's next byte.
        __u32 sequence;
    };
    __u32 state;
    union {
        // For SEND, where there is no route in `routes`.
        __u32 interface;
        // For HAND, the client's latest acknowledgement.
        __u32 acknowledged;
    };
    // For SEND that interface's MTU. For PASS the MSS to clamp to, or 0.
    __u16 limit;
    __u8 action;
    __u8 role;
};

struct draft {
    // Of `flow`.
    struct tuple key;
    struct flow flow, reply;
};

// A whole address is there too, with listener 0, so that its other ports are closed.
struct port_key {
    __u32 prefix;
    struct address address;
    __u16 protocol;
    __be16 port;
};

struct port {
    __u64 listener;
    __u64 is_steered;
};

enum scheduler { FLOW_HASH, SOURCE_HASH, ROUND_ROBIN, LEAST_CONNECTIONS };

// Only for listeners on the kernel path.
struct listener {
    __u32 slots;
    __u32 most_open;
    // Nanoseconds between two new connections, or 0.
    __u32 spacing;
    __u32 affinity;
    __u8 scheduler;
    __u8 is_restricted;
    __u8 hides_client;
    __u8 keeps_port;
};

struct source_key {
    __u32 prefix;
    __u32 listener[2];
    struct address address;
};

#define SLOTS_A_CHUNK 128

// The size is part of the key, so that a table of another size can be written beside the one in use.
struct chunk_key {
    __u64 listener;
    __u32 slots;
    __u32 index;
};

struct chunk {
    __u32 member[SLOTS_A_CHUNK];
};

// A member's ID is a hash of its address, and so the same on every machine. 0 stands for the listener itself.
struct member_key {
    __u64 listener;
    __u32 member;
    __u32 padding;
};

enum way {
    WAY_PROXY,
    WAY_NAT,
    // A pod of this machine.
    WAY_LOCAL,
    // One of this machine's own addresses.
    WAY_OWN,
    // A pod of the machine at `machine`.
    WAY_PEER,
};

struct member {
    struct address address, machine;
    __u32 weight;
    __be16 port;
    __u8 way;
    __u8 is_alive;
    __u8 is_eligible;
    __u8 is_restricted;
    __u16 padding;
};

struct counters {
    __s64 open;
    __u64 opened;
    __u64 refused;
    __u64 overflowed;
    __u64 turn;
    __u64 paid_until;
};

struct traffic {
    __u64 from_client, to_client;
};

struct client_key {
    __u64 listener;
    struct address address;
};

struct client {
    __u32 member, seen;
};

struct fragment_key {
    struct address source, destination;
    __u32 id;
};

struct ports {
    __be16 source, destination;
};

struct route {
    struct address next_hop, source;
    __u32 interface;
    __u16 mtu;
    // The destination's and then this machine's, for a machine on the same segment.
    __u8 macs[12];
    __u8 has_macs;
    __u8 padding;
};

struct interface {
    __u16 mtu;
    __u8 is_bridge;
    // Its clients are this machine's pods, so replies to them come back this way.
    __u8 is_inside;
    // Its first IPv4 network, or a mask of 0.
    __be32 network, mask;
    // Replies to its clients may be delivered past the egress hook, so only the proxy can serve them.
    __u16 skips_egress;
    // Packets that bypass the stack may arrive and leave by it.
    __u16 allows_bypass;
};

// How the stack has last forwarded one direction of a flow.
struct bypass {
    // Of the flow's entry.
    struct tuple key;
    __u32 member;
    __u32 arrival, departure;
    __u32 learned;
    // The stack has let a packet of this size through, so no MTU is smaller.
    __u32 size;
    __u8 macs[12];
};

enum test_kind {
    // Through the tunnel, to the machine that is tested.
    QUESTION,
    // To its MAC address, from an address that is no machine's.
    BY_MAC,
    // Its answer through the tunnel.
    ANSWER,
    // The same answer from a balancer's address, routed as a pod's reply is.
    REPLY_ANSWER,
    TEST_KINDS,
};

// What has arrived for one test of the direct way. src/path_test has the protocol.
struct test {
    // Of the latest question.
    struct address client, balancer, machine;
    __u32 arrived[TEST_KINDS];
    // Of the latest question or answer.
    __u32 flags;
};

#define MAX_LEAVERS 16

// A machine that has given addresses up, and still has connections on them. `kept` is an AddressFilter of the model.
struct leaver {
    struct address machine;
    __u8 kept[32];
};

struct leavers {
    struct leaver list[MAX_LEAVERS];
};

struct settings {
    __u32 tunnel, uplink;
    // Source ports for NAT: two spans, around the kernel's ephemeral ports.
    __u16 first_port[2], port_count[2];
    __u8 uplink_mac[6];
    __u8 cookie[6];
};

#define MAP(name, kind, key_type, value_type, entries, flags)                                                          \
    struct {                                                                                                           \
        __uint(type, kind);                                                                                            \
        __uint(key_size, sizeof(key_type));                                                                            \
        __uint(value_size, sizeof(value_type));                                                                        \
        __uint(max_entries, entries);                                                                                  \
        __uint(map_flags, flags);                                                                                      \
    } name SEC(".maps")

// The loader sets the sizes of the pinned ones.
MAP(flows, BPF_MAP_TYPE_HASH, struct tuple, struct flow, 1, BPF_F_NO_PREALLOC);
MAP(counters, BPF_MAP_TYPE_HASH, struct member_key, struct counters, 1, BPF_F_NO_PREALLOC);
MAP(traffic, BPF_MAP_TYPE_PERCPU_HASH, __u64, struct traffic, 1, BPF_F_NO_PREALLOC);
MAP(affinity, BPF_MAP_TYPE_LRU_HASH, struct client_key, struct client, 1, 0);
// The loader puts the last process's `flows` here, if that has another layout. Its values may have any size.
MAP(former_flows, BPF_MAP_TYPE_HASH, struct tuple, struct flow, 1, BPF_F_NO_PREALLOC);

MAP(ports, BPF_MAP_TYPE_LPM_TRIE, struct port_key, struct port, 1 << 20, BPF_F_NO_PREALLOC);
MAP(listeners, BPF_MAP_TYPE_HASH, __u64, struct listener, 1 << 15, BPF_F_NO_PREALLOC);
MAP(sources, BPF_MAP_TYPE_LPM_TRIE, struct source_key, __u8, 1 << 20, BPF_F_NO_PREALLOC);
MAP(chunks, BPF_MAP_TYPE_HASH, struct chunk_key, struct chunk, 1 << 17, BPF_F_NO_PREALLOC);
MAP(members, BPF_MAP_TYPE_HASH, struct member_key, struct member, 1 << 18, BPF_F_NO_PREALLOC);
MAP(routes, BPF_MAP_TYPE_HASH, struct address, struct route, 1 << 18, BPF_F_NO_PREALLOC);
MAP(interfaces, BPF_MAP_TYPE_HASH, __u32, struct interface, 4096, BPF_F_NO_PREALLOC);
MAP(fragments, BPF_MAP_TYPE_LRU_HASH, struct fragment_key, struct ports, 4096, 0);
MAP(sockets, BPF_MAP_TYPE_SOCKHASH, __u64, __u64, 1 << 16, 0);
MAP(tests, BPF_MAP_TYPE_HASH, __u64, struct test, 1 << 15, BPF_F_NO_PREALLOC);
// By listener, when this machine's firewall last turned a client away.
MAP(rejections, BPF_MAP_TYPE_LRU_HASH, __u64, __u32, 1024, 0);
// One entry, or none while no machine is a leaver. An update replaces it at once, which an array's would not.
MAP(leavers, BPF_MAP_TYPE_HASH, __u32, struct leavers, 1, BPF_F_NO_PREALLOC);
// The tuples that no leaver knows, with the time of their last packet.
MAP(strangers, BPF_MAP_TYPE_LRU_HASH, struct tuple, __u32, 8192, 0);
// The proxy's UDP flows on the addresses that this machine is giving up.
MAP(proxied_flows, BPF_MAP_TYPE_HASH, struct tuple, __u8, 1 << 16, BPF_F_NO_PREALLOC);
// A cache by a hash of the tuple, whose size the loader sets. Each core has its own, so no entry is read half written.
MAP(bypasses, BPF_MAP_TYPE_PERCPU_ARRAY, __u32, struct bypass, 1, 0);
// Where a new flow is put together: the stack of 512 bytes has no room for it.
MAP(drafts, BPF_MAP_TYPE_PERCPU_ARRAY, __u32, struct draft, 1, 0);
MAP(settings, BPF_MAP_TYPE_ARRAY, __u32, struct settings, 1, 0);

static __always_inline struct settings *get_settings(void)
{
    __u32 only = 0;
    return bpf_map_lookup_elem(&settings, &only);
}

static __always_inline struct draft *get_draft(void)
{
    __u32 only = 0;
    return bpf_map_lookup_elem(&drafts, &only);
}

static __always_inline struct route *find_route(const struct address *host)
{
    struct address key = *host;
    return bpf_map_lookup_elem(&routes, &key);
}

static __always_inline struct interface *find_interface(__u32 index)
{
    return bpf_map_lookup_elem(&interfaces, &index);
}

static __always_inline __u32 now_ms(void)
{
    return bpf_ktime_get_coarse_ns() / 1000000;
}

// Negative if another core has just written a later time.
static __always_inline __s32 since(__u32 earlier, __u32 now)
{
    return now - earlier;
}
