# shellcheck shell=bash
# Starts the lab.

now_ms() { echo $((${EPOCHREALTIME/[.,]/} / 1000)); }
say() {
    local ms=$(($(now_ms) - STARTED))
    printf '[%3d.%ds] %s\n' $((ms / 1000)) $((ms % 1000 / 100)) "$*"
}

cmd_up() {
    local nodes=2 kubelet=0 proxy_mode=nftables n
    # shellcheck disable=SC2034 # networks.sh reads NETWORK.
    while (($#)); do
        case $1 in
        --nodes) [[ ${2:-} == [0-9] ]] || usage; nodes=$2; shift ;;
        --kubelet) kubelet=1 ;;
        --network) is_network "${2:-}" || usage; NETWORK=$2; shift ;;
        --proxy-mode) is_proxy_mode "${2:-}" || usage; proxy_mode=$2; shift ;;
        *) usage ;;
        esac
        shift
    done
    ((nodes || !kubelet)) || die "--kubelet needs at least one node"
    [[ -x $TOOLS/bin/firewall-cmd ]] || die "tools are missing from $TOOLS; run 'install' first"
    for n in ip sysctl nsenter unshare findmnt openssl curl; do
        command -v "$n" >/dev/null || die "$n is needed"
    done
    for n in "$TOOLS" "$STATE"; do
        case $n/ in /run/* | /var/lib/* | /var/log/*) die "$n would be hidden from the hosts" ;; esac
    done
    [[ ! -e $RUN && ! -e /run/netns/k8slab-lan ]] || die "a lab already exists; run 'down' first"
    mkdir -p "$LOGS"
    [[ -O $STATE ]] || die "$STATE belongs to another user"
    rm -f "$LOGS"/*.log
    mkdir -m 700 "$RUN"
    touch "$RUN/netns"
    trap cmd_down EXIT # a failed start leaves only its logs
    STARTED=$(now_ms)

    add_netns lan
    ip -n k8slab-lan link add br0 up type bridge mcast_snooping 0
    add_host control 1
    add_host client 2
    # Further addresses, for tests that need to be several clients.
    for n in 3 4; do ip -n k8slab-client addr add "198.18.0.$n/24" dev eth0; done
    route_pods control "$nodes" # for webhooks; the client is an outsider
    for ((n = 1; n <= nodes; n++)); do add_node "$n" "$nodes" "$kubelet"; done
    make_credentials
    say "hosts are up"

    start_control_plane "$kubelet"
    if ((kubelet)); then
        install_cni_plugins
        for ((n = 1; n <= nodes; n++)); do start_containerd "$n"; done
        cmd_image pause:lab >/dev/null
        cmd_image busybox:lab >/dev/null
        for ((n = 1; n <= nodes; n++)); do start_kubelet "$n"; done
        for ((n = 1; n <= nodes; n++)); do
            wait_for "node$n" node_schedulable "$n"
            kube patch node "node$n" >/dev/null -p "{\"spec\": {\"podCIDR\": \"198.19.$n.0/24\",
                \"podCIDRs\": [\"198.19.$n.0/24\", \"fd00:19:0:$n::/64\"]}}"
        done
    else
        for ((n = 1; n <= nodes; n++)); do make_node_object "$n" >/dev/null; done
    fi
    say "nodes are ready"
    # kube-proxy reads its addresses from the Node, so it comes second.
    start_proxies "$proxy_mode"
    wait_for kube-controller-manager api_get /api/v1/namespaces/default/serviceaccounts/default
    trap - EXIT
    say "the cluster is ready"
    cat <<END

kubeconfig: $RUN/admin.kubeconfig (works only inside the lab)
logs:       $LOGS
commands:   export K8SLAB_TOOLS=${TOOLS@Q} K8SLAB_STATE=${STATE@Q}
            $0 exec control kubectl get nodes -o wide
            $0 exec client curl http://198.18.0.11:10256/healthz
network only: ip netns exec k8slab-client COMMAND (or k8slab-control, k8slab-node1, ...)
END
}
