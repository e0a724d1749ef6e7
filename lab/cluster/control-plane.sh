# shellcheck shell=bash
# Starts etcd, the API servers, the scheduler and the controller manager.

api_get() {
    on control curl -fsS --noproxy '*' --max-time 5 --cacert "$PKI/ca.crt" \
        --cert "$PKI/admin.crt" --key "$PKI/admin.key" "$API$1"
}

# start_api_server HOST ADDRESS
start_api_server() {
    daemon "$1" etcd --data-dir=/var/lib/etcd --unsafe-no-fsync --logger=zap \
        --listen-client-urls=http://127.0.0.1:2379 --advertise-client-urls=http://127.0.0.1:2379
    daemon "$1" kube-apiserver --etcd-servers=http://127.0.0.1:2379 \
        --advertise-address="$2" --service-cluster-ip-range="$SERVICE_CIDRS" \
        --tls-cert-file="$PKI/apiserver.crt" --tls-private-key-file="$PKI/apiserver.key" \
        --client-ca-file="$PKI/ca.crt" --authorization-mode=Node,RBAC \
        --service-account-issuer=https://kubernetes.default.svc \
        --service-account-key-file="$PKI/service-account.key" \
        --service-account-signing-key-file="$PKI/service-account.key" \
        --enable-aggregator-routing --allow-privileged --kubelet-preferred-address-types=InternalIP \
        --kubelet-client-certificate="$PKI/admin.crt" --kubelet-client-key="$PKI/admin.key"
    wait_for kube-apiserver api_get /readyz
}

start_control_plane() {
    local kubelet=$1 controllers='*'
    start_api_server control 198.18.0.1
    say "kube-apiserver is ready"

    if ((kubelet)); then
        daemon control kube-scheduler --kubeconfig="$RUN/scheduler.kubeconfig" \
            --leader-elect=false --secure-port=0
    else
        # Hand-made Nodes send no heartbeats, and would be marked unreachable.
        controllers+=,-node-lifecycle-controller
    fi
    # A real one would lose its lease with the API server, and start anew. This one would blame the nodes.
    daemon control kube-controller-manager --kubeconfig="$RUN/controller-manager.kubeconfig" \
        --node-monitor-grace-period=1h \
        --leader-elect=false --secure-port=0 --controllers="$controllers" \
        --use-service-account-credentials --root-ca-file="$PKI/ca.crt" \
        --kube-api-qps=200 --kube-api-burst=400 --flex-volume-plugin-dir=/var/lib/flexvolume
}

# A management cluster with no nodes and no controllers. On its host, kubectl and helm talk to it.
cmd_manager() {
    ! init_pid manager >/dev/null || return 0
    API=https://198.18.0.21:6443
    add_host manager 21
    add_host edge 22
    route_pods manager "$(count_nodes)"
    kubeconfig manager-admin /O=system:masters/CN=admin
    start_api_server manager 198.18.0.21
}
