# shellcheck shell=bash
# Makes the nodes: each has a hand-made Node object, or containerd and kubelet.

count_nodes() {
    [[ -e $RUN/netns ]] || die "no lab in $STATE"
    grep -c node "$RUN/netns" || true
}

add_node() {
    local n=$1 nodes=$2 kubelet=$3 ns=k8slab-node$1 cgroup=
    if ((kubelet)); then
        cgroup=$(findmnt -nfo TARGET -t cgroup2) || die "--kubelet needs cgroup v2 mounted"
        cgroup+=/$ns
    fi
    add_host "node$n" "1$n" "$cgroup"
    ip netns exec "$ns" sysctl -qw net.ipv4.ip_forward=1 net.ipv6.conf.all.forwarding=1
    # A dead end, but cluster IPs need some route before they can be rewritten.
    ip -n "$ns" route add default via 198.18.0.1
    ip -n "$ns" route add default via fd00:18::1
    network node "$n" "$nodes"
}

make_node_object() {
    local n=$1
    kube create -f - <<END
apiVersion: v1
kind: Node
metadata:
  name: node$n
  labels: {kubernetes.io/hostname: node$n, kubernetes.io/os: linux}
spec: {podCIDRs: [198.19.$n.0/24, "fd00:19:0:$n::/64"]}
status:
  conditions: [{type: Ready, status: "True", reason: HandMade}]
  addresses:
    - {type: InternalIP, address: 198.18.0.1$n}
    - {type: InternalIP, address: "fd00:18::1$n"}
END
    kube taint node "node$n" node.kubernetes.io/not-ready- # added on admission
}

start_containerd() {
    local n=$1 dir=$RUN/node$1
    mkdir "$dir/cni"
    echo "{\"cniVersion\": \"1.0.0\", \"name\": \"lab\", \"plugins\": [$(network cni "$n")]}" >"$dir/cni/lab.conflist"
    cat >"$dir/containerd.toml" <<END
version = 2
disabled_plugins = ["io.containerd.internal.v1.opt", "io.containerd.snapshotter.v1.aufs"]
[plugins."io.containerd.grpc.v1.cri"]
  sandbox_image = "localhost/pause:lab"
  disable_cgroup = true          # no resource limits: the branch has no controllers
  disable_apparmor = true
  restrict_oom_score_adj = true  # lowering a score would need CAP_SYS_RESOURCE
[plugins."io.containerd.grpc.v1.cri".cni]
  bin_dir = "$RUN/cni"
  conf_dir = "$dir/cni"
END
    daemon "node$n" containerd --config "$dir/containerd.toml"
    wait_for "containerd on node$n" on "node$n" ctr --connect-timeout 1s version
}

start_kubelet() {
    local n=$1 dir=$RUN/node$1
    kubeconfig "node$n" "/O=system:nodes/CN=system:node:node$n" "IP:198.18.0.1$n"
    cat >"$dir/kubelet.yaml" <<END
apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
containerRuntimeEndpoint: unix:///run/containerd/containerd.sock
authentication: {x509: {clientCAFile: "$PKI/ca.crt"}}
tlsCertFile: "$PKI/node$n.crt"
tlsPrivateKeyFile: "$PKI/node$n.key"
resolvConf: "$dir/resolv.conf"
volumePluginDir: /var/lib/flexvolume
makeIPTablesUtilChains: false
# Leave the machine alone: no cgroup tree, eviction, OOM score or sysctl change.
cgroupsPerQOS: false
enforceNodeAllocatable: []
evictionHard: {memory.available: "0%", nodefs.available: "0%", imagefs.available: "0%"}
localStorageCapacityIsolation: false
oomScoreAdj: 0
protectKernelDefaults: true
failSwapOn: false
imageGCHighThresholdPercent: 100 # a collected image could not be pulled again
END
    daemon "node$n" kubelet --config="$dir/kubelet.yaml" \
        --kubeconfig="$RUN/node$n.kubeconfig" --node-ip="198.18.0.1$n,fd00:18::1$n"
}

node_schedulable() {
    [[ $(kube get node "node$1" -o \
        'jsonpath={.status.conditions[?(@.type=="Ready")].status}{.spec.taints}') == True ]]
}
