# shellcheck shell=bash
# The lab's pod networks.
#
# The Flannel and Calico networks are imitations: they have the devices, routes, settings and netfilter rules that
# those projects give a node, but no daemon. Each network NAME has two functions:
#
#   NAME_node N NODES  prepares node N, one of NODES
#   NAME_cni N         prints the CNI plugin's configuration for that node
#
# Where a function takes a FAMILY, that is 4 or 6.

NETWORK=bridge # unless `up --network` names another

is_network() { [[ $1 =~ ^(bridge|flannel-vxlan|flannel-host-gw|calico)$ ]]; }

# network STEP ARGUMENT...: one of the two functions, for the network that $NETWORK names.
network() { "${NETWORK//-/_}_$1" "${@:2}"; }

# by_family FAMILY IPV4 IPV6
by_family() { if (($1 == 4)); then echo "$2"; else echo "$3"; fi; }
all_pods() { by_family "$1" "${POD_CIDRS%,*}" "${POD_CIDRS#*,}"; }
# These take FAMILY and a node's number.
node_address() { by_family "$1" "198.18.0.1$2" "fd00:18::1$2"; }
node_pods() { by_family "$1" "198.19.$2.0/24" "fd00:19:0:$2::/64"; }
overlay_address() { by_family "$1" "198.19.$2.0" "fd00:19:0:$2::"; }
overlay_mac() { echo "02:00:00:19:0$1:0$2"; }

# add_rules FAMILY N: adds the rules on standard input, in iptables-save's format, to node N.
add_rules() { on "node$2" "$(by_family "$1" iptables ip6tables)-restore" --noflush; }

# route_pods HOST NODES: a route to the pods of every other node.
route_pods() {
    local n family
    for ((n = 1; n <= $2; n++)); do
        [[ $1 != "node$n" ]] || continue
        for family in 4 6; do
            ip -n "k8slab-$1" route add "$(node_pods "$family" "$n")" via "$(node_address "$family" "$n")"
        done
    done
}

# add_overlay FAMILY N NODES DEVICE VNI PORT: a VXLAN device that leads to the pods of every other node. It learns
# nothing, and has the first address of the node's pod range, which the node's own packets to other nodes' pods come from.
add_overlay() {
    local family=$1 n=$2 nodes=$3 device=$4 vni=$5 port=$6 ns=k8slab-node$2 other gateway mac
    ip -n "$ns" link add "$device" address "$(overlay_mac "$family" "$n")" up type vxlan \
        id "$vni" dstport "$port" local "$(node_address "$family" "$n")" dev eth0 nolearning
    ip -n "$ns" addr add "$(overlay_address "$family" "$n")" dev "$device"
    for ((other = 1; other <= nodes; other++)); do
        ((other != n)) || continue
        gateway=$(overlay_address "$family" "$other") mac=$(overlay_mac "$family" "$other")
        ip -n "$ns" neigh add "$gateway" lladdr "$mac" dev "$device" nud permanent
        bridge -n "$ns" fdb add "$mac" dev "$device" dst "$(node_address "$family" "$other")" self permanent
        ip -n "$ns" route add "$(node_pods "$family" "$other")" via "$gateway" dev "$device" onlink
    done
}

# host_local N: the part of a plugin's configuration that gives out the node's pod addresses.
host_local() {
    echo "\"ipam\": {\"type\": \"host-local\",
        \"ranges\": [[{\"subnet\": \"$(node_pods 4 "$1")\"}], [{\"subnet\": \"$(node_pods 6 "$1")\"}]]}"
}

# Fills $RUN/cni with the plugins that the nodes' containerd may call.
install_cni_plugins() {
    mkdir "$RUN/cni"
    ln -s "$TOOLS"/deb/usr/lib/cni/{bridge,host-local,loopback} "$RUN/cni/"
    printf '#!/bin/sh\nK8SLAB_TOOLS=%s K8SLAB_STATE=%s exec bash %s _routed_veth\n' \
        "${TOOLS@Q}" "${STATE@Q}" "${SELF@Q}" >"$RUN/cni/routed-veth"
    chmod +x "$RUN/cni/routed-veth"
}

# ---------------------------------------------------------------- bridge: plain routes, and no rules

bridge_node() {
    local n=$1 ns=k8slab-node$1
    route_pods "node$n" "$2"
    # The pods' bridge. Without kubelet, stand-in backends can use its addresses.
    ip -n "$ns" link add cni0 address "02:00:00:19:00:0$n" up type bridge
    ip -n "$ns" addr add "198.19.$n.1/24" dev cni0
    ip -n "$ns" addr add "fd00:19:0:$n::1/64" dev cni0
}

# bridge_cni N [MTU]
bridge_cni() {
    echo "{\"type\": \"bridge\", \"bridge\": \"cni0\", \"isDefaultGateway\": true, \"hairpinMode\": true,
        \"mtu\": ${2:-1500}, $(host_local "$1")}"
}

# ---------------------------------------------------------------- Flannel, as with --ip-masq
#
# The plugin makes the bridge when the node gets its first pod.

flannel_rules() {
    local family all own
    for family in 4 6; do
        all=$(all_pods "$family") own=$(node_pods "$family" "$1")
        add_rules "$family" "$1" <<END
*nat
-N FLANNEL-POSTRTG
-A POSTROUTING -j FLANNEL-POSTRTG
# kube-proxy masquerades what it has marked.
-A FLANNEL-POSTRTG -m mark --mark 0x4000/0x4000 -j RETURN
-A FLANNEL-POSTRTG -s $own -d $all -j RETURN
-A FLANNEL-POSTRTG -s $all -d $own -j RETURN
# An outsider keeps its address only on its way to this node's pods.
-A FLANNEL-POSTRTG ! -s $all -d $own -j RETURN
-A FLANNEL-POSTRTG -s $all ! -d $(by_family "$family" 224.0.0.0/4 ff00::/8) -j MASQUERADE --random-fully
-A FLANNEL-POSTRTG ! -s $all -d $all -j MASQUERADE --random-fully
COMMIT
*filter
-N FLANNEL-FWD
-A FORWARD -j FLANNEL-FWD
-A FLANNEL-FWD -s $all -j ACCEPT
-A FLANNEL-FWD -d $all -j ACCEPT
COMMIT
END
    done
}

flannel_vxlan_node() {
    add_overlay 4 "$1" "$2" flannel.1 1 8472
    add_overlay 6 "$1" "$2" flannel-v6.1 1 8472
    flannel_rules "$1"
}

flannel_vxlan_cni() { bridge_cni "$1" 1450; }

flannel_host_gw_node() {
    route_pods "node$1" "$2"
    flannel_rules "$1"
}

flannel_host_gw_cni() { bridge_cni "$1"; }

# ---------------------------------------------------------------- Calico, with VXLAN, natOutgoing and no policy

# The uplink's 1500, less VXLAN over IPv6.
CALICO_MTU=1430

calico_node() {
    local n=$1 nodes=$2 ns=k8slab-node$1 family device all
    # Strict on every interface, as on RHEL.
    ip netns exec "$ns" sysctl -qw net.ipv4.conf.{all,default,eth0}.rp_filter=1
    for family in 4 6; do
        device=$(by_family "$family" vxlan.calico vxlan-v6.calico) all=$(all_pods "$family")
        add_overlay "$family" "$n" "$nodes" "$device" 4096 4789
        ip -n "$ns" route add blackhole "$(node_pods "$family" "$n")"
        add_rules "$family" "$n" <<END
*raw
-A PREROUTING -p udp --dport 4789 -j NOTRACK
-A OUTPUT -p udp --dport 4789 -j NOTRACK
# A pod may send only from its own address.
-A PREROUTING -i cali+ -m rpfilter --invert --validmark -j DROP
COMMIT
*nat
-A POSTROUTING -s $all ! -d $all -j MASQUERADE --random-fully
# What the node sends into the overlay must come from the overlay's address.
-A POSTROUTING -o $device -m addrtype ! --src-type LOCAL --limit-iface-out -m addrtype --src-type LOCAL -j MASQUERADE --random-fully
COMMIT
*filter
-N cali-pod
-A cali-pod -m conntrack --ctstate RELATED,ESTABLISHED -j ACCEPT
-A cali-pod -m conntrack --ctstate INVALID -j DROP
-A INPUT -i cali+ -j cali-pod
-A FORWARD -i cali+ -j cali-pod
-A FORWARD -o cali+ -j cali-pod
COMMIT
END
    done
}

calico_cni() { echo "{\"type\": \"routed-veth\", $(host_local "$1")}"; }

# The CNI plugin, which containerd calls on a node. A pod has a veth of its own and no segment: its gateways are the
# node's end of that, which answers ARP for 169.254.1.1 by proxy.
cmd_routed_veth() {
    local config veth=cali${CNI_CONTAINERID:0:11} leases ipv4 ipv6
    config=$(cat)
    leases=$("$RUN/cni/host-local" <<<"$config") || { echo "$leases"; exit 1; }
    # The veth goes with the pod's namespace.
    [[ $CNI_COMMAND == ADD ]] || { echo "$leases"; return; }
    { read -r ipv4 && read -r ipv6; } < <(sed -n 's|.*"address": "\(.*\)/.*|\1|p' <<<"$leases")

    ip link add "$veth" address ee:ee:ee:ee:ee:ee mtu "$CALICO_MTU" type veth \
        peer name "$CNI_IFNAME" mtu "$CALICO_MTU" netns "$CNI_NETNS"
    sysctl -qw "net.ipv4.conf.$veth."{proxy_arp,route_localnet}=1 "net.ipv4.neigh.$veth.proxy_delay=0" \
        "net.ipv6.conf.$veth.proxy_ndp=1"
    ip link set "$veth" up
    nsenter --net="$CNI_NETNS" sysctl -qw "net.ipv6.conf.$CNI_IFNAME.accept_dad=0"
    nsenter --net="$CNI_NETNS" ip -batch - <<END
link set $CNI_IFNAME up
addr add $ipv4/32 dev $CNI_IFNAME
addr add $ipv6/128 dev $CNI_IFNAME
route add 169.254.1.1 dev $CNI_IFNAME scope link
route add default via 169.254.1.1 dev $CNI_IFNAME
route add ::/0 via fe80::ecee:eeff:feee:eeee dev $CNI_IFNAME
END
    ip route add "$ipv4" dev "$veth" scope link
    ip route add "$ipv6" dev "$veth"
    echo "{\"cniVersion\": \"1.0.0\", \"interfaces\": [{\"name\": \"$CNI_IFNAME\", \"sandbox\": \"$CNI_NETNS\"}],
        \"ips\": [{\"address\": \"$ipv4/32\", \"interface\": 0}, {\"address\": \"$ipv6/128\", \"interface\": 0}]}"
}
