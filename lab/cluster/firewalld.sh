# shellcheck shell=bash
# Starts Debian's firewalld on the nodes.

# Not the usual path, so that the lab's firewalld and firewall-cmd can't reach a bus of the machine itself.
FIREWALLD_BUS=unix:path=/run/k8slab-bus

# start_firewalld NODE: Debian's defaults, and only what Kubernetes needs. That is the kubelet, NodePorts and the
# overlays' ports, and whatever comes from a pod.
start_firewalld() {
    local node=$1 dir=$RUN/$1 range
    cat >"$dir/bus.conf" <<END
<busconfig>
  <listen>$FIREWALLD_BUS</listen>
  <policy context="default"><allow own="*"/><allow send_destination="*"/><allow receive_sender="*"/></policy>
</busconfig>
END
    daemon "$node" dbus-daemon --nofork --config-file="$dir/bus.conf"
    cp -r "$TOOLS/deb/etc/firewalld" "$dir/firewalld"
    cat >"$dir/firewalld/zones/public.xml" <<END
<zone>
  <interface name="eth0"/>
  <service name="ssh"/> <service name="dhcpv6-client"/> <service name="kube-worker"/>
  <port port="8472" protocol="udp"/> <port port="4789" protocol="udp"/>
  <forward/>
</zone>
END
    {
        echo '<zone target="ACCEPT">'
        for range in ${POD_CIDRS//,/ } ${SERVICE_CIDRS//,/ }; do echo "  <source address=\"$range\"/>"; done
        echo '</zone>'
    } >"$dir/firewalld/zones/trusted.xml"
    wait_for "the bus on $node" on "$node" test -S "${FIREWALLD_BUS#*=}"
    daemon "$node" firewalld --nofork --nopid --log-target=console \
        --system-config="$dir/firewalld" --default-config="$TOOLS/deb/usr/lib/firewalld"
}

# This firewalld empties iptables as it starts. A real network's daemon would put its rules back, so the lab does.
cmd_firewalld() {
    local nodes n tool
    nodes=$(count_nodes)
    [[ ! -e $RUN/node1/firewalld ]] || die "firewalld has been started already"
    for ((n = 1; n <= nodes; n++)); do
        for tool in iptables ip6tables; do on "node$n" "$tool-save" >"$RUN/node$n/$tool"; done
        start_firewalld "node$n"
    done
    for ((n = 1; n <= nodes; n++)); do
        wait_for "firewalld on node$n" on "node$n" firewall-cmd --state
        for tool in iptables ip6tables; do on "node$n" "$tool-restore" <"$RUN/node$n/$tool"; done
    done
}
