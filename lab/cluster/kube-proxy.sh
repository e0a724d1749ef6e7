# shellcheck shell=bash
# Starts kube-proxy on the nodes, and changes its mode.

is_proxy_mode() { [[ $1 == nftables || $1 == iptables || $1 == ipvs ]]; }

# start_proxies MODE. On starting, kube-proxy removes what its other modes have left.
start_proxies() {
    local mode=$1 nodes n
    nodes=$(count_nodes)
    for ((n = 1; n <= nodes; n++)); do
        # The zeroes keep it from changing OOM scores and machine-wide conntrack limits.
        daemon "node$n" kube-proxy --kubeconfig="$RUN/proxy.kubeconfig" --proxy-mode="$mode" \
            --cluster-cidr="$POD_CIDRS" --conntrack-max-per-core=0 --oom-score-adj=0
    done
    for ((n = 1; n <= nodes; n++)); do wait_for "kube-proxy on node$n" proxy_ready "node$n" "$mode"; done
}

# proxy_ready NODE MODE: it runs in that mode, and has rules for the API server's Service.
proxy_ready() {
    [[ $(on "$1" curl -fsS --noproxy '*' --max-time 5 http://127.0.0.1:10249/proxyMode) == "$2" ]] || return
    case $2 in
    nftables) on "$1" nft list table ip kube-proxy | grep 198.19.128.1 && on "$1" nft list table ip6 kube-proxy ;;
    iptables)
        on "$1" iptables -t nat -S KUBE-SERVICES | grep 198.19.128.1 && on "$1" ip6tables -t nat -S KUBE-SERVICES
        ;;
    ipvs) on "$1" ip addr show kube-ipvs0 | grep 198.19.128.1 ;;
    esac
}

# A node has its own PID namespace, where the only kube-proxy is the lab's.
proxy_pid() { on "$1" busybox pidof kube-proxy; }
proxy_stopped() { ! proxy_pid "$1"; }

cmd_proxy() {
    local nodes n pid
    is_proxy_mode "${1:-}" || usage
    nodes=$(count_nodes)
    for ((n = 1; n <= nodes; n++)); do
        if pid=$(proxy_pid "node$n"); then on "node$n" busybox kill "$pid"; fi
        wait_for "kube-proxy on node$n to stop" proxy_stopped "node$n"
    done
    start_proxies "$1"
}
