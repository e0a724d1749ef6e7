#!/usr/bin/env bash
# A real, dual-stack Kubernetes cluster in Linux namespaces. It needs root on
# Debian 12, but no container engine, no image registry and no outside network.
#
#   cluster.sh install [--no-kubernetes]   fetch the tools (micromamba, apt-get)
#   cluster.sh tools                       print where they are
#   cluster.sh up [--nodes N] [--kubelet]  start; N is 0 to 9, default 2
#     [--network NAME]                     bridge (default), flannel-vxlan, flannel-host-gw or calico
#     [--proxy-mode MODE]                  kube-proxy's: nftables (default), iptables or ipvs
#   cluster.sh proxy MODE                  restart kube-proxy in another mode
#   cluster.sh firewalld                   start firewalld on the nodes, open only to Kubernetes
#   cluster.sh manager                     add a second API server, and a bare host
#   cluster.sh exec HOST COMMAND...        run on control, client, node1, ...
#   cluster.sh root HOST                   print a path to the files as that host sees them
#   cluster.sh image NAME:TAG [PROGRAM...] build an image on the nodes; a NAME with no slash gets localhost/
#     [--entrypoint PROGRAM]               add this program too, and run it by default
#   cluster.sh down                        stop everything; the logs are kept
#
# Every node runs kube-proxy. Without --kubelet the Node objects are hand-made
# and no pod ever runs; with it each node also has kubelet and containerd.
#
#   K8SLAB_TOOLS  programs; default ~/.cache/k8slab
#   K8SLAB_STATE  keys, data and logs; default ${TMPDIR:-/tmp}/k8slab
#
# All hosts share one Ethernet segment (br0 in the namespace k8slab-lan), which
# has no link to the machine's own network:
#
#   control     198.18.0.1         fd00:18::1
#   client      198.18.0.2 to .4   fd00:18::2
#   nodeN       198.18.0.1N        fd00:18::1N
#   manager     198.18.0.21        fd00:18::21
#   edge        198.18.0.22        fd00:18::22
#   unused      198.18.0.128/25    fd00:18::1:0/112   (for load balancers)
#   nodeN pods  198.19.N.0/24      fd00:19:0:N::/64
#   services    198.19.128.0/18    fd00:19:1::/112
set -euo pipefail

SELF=$(realpath "${BASH_SOURCE[0]}")
TOOLS=$(realpath -m "${K8SLAB_TOOLS:-$HOME/.cache/k8slab}")
STATE=$(realpath -m "${K8SLAB_STATE:-${TMPDIR:-/tmp}/k8slab}")
RUN=$STATE/run # everything but the logs; removed by `down`
LOGS=$STATE/logs
PKI=$RUN/pki
API=https://198.18.0.1:6443
POD_CIDRS=198.19.0.0/20,fd00:19::/60
SERVICE_CIDRS=198.19.128.0/18,fd00:19:1::/112
export K8SLAB_TOOLS=$TOOLS K8SLAB_STATE=$STATE PATH=$TOOLS/bin:$PATH:/usr/sbin:/sbin

die() { echo "cluster.sh: $*" >&2; exit 1; }
usage() { sed -n '5,17s/^#   //p' "$SELF" >&2; exit 2; }

# wait_for DESCRIPTION COMMAND...: retry for up to 90 seconds.
wait_for() {
    local what=$1 deadline=$((SECONDS + 90))
    shift
    until "$@" >"$LOGS/wait.log" 2>&1; do
        ((SECONDS < deadline)) || die "timed out waiting for $what; see $LOGS"
        sleep 0.25
    done
}

# shellcheck source-path=SCRIPTDIR
{
    source "${SELF%/*}/cluster/install.sh"
    source "${SELF%/*}/cluster/hosts.sh"
    source "${SELF%/*}/cluster/credentials.sh"
    source "${SELF%/*}/cluster/control-plane.sh"
    source "${SELF%/*}/cluster/nodes.sh"
    source "${SELF%/*}/cluster/kube-proxy.sh"
    source "${SELF%/*}/cluster/networks.sh"
    source "${SELF%/*}/cluster/firewalld.sh"
    source "${SELF%/*}/cluster/images.sh"
    source "${SELF%/*}/cluster/up.sh"
    source "${SELF%/*}/cluster/down.sh"
}

case ${1:-} in
install) cmd_install "${@:2}" ;;
tools) echo "$TOOLS" ;;
up | down | proxy | firewalld | manager | image | exec | root | _init | _routed_veth)
    ((EUID == 0)) || die "'$1' needs root"
    case $1 in
    exec) (($# >= 3)) || usage; on "${@:2}" ;;
    *) "cmd_${1#_}" "${@:2}" ;;
    esac
    ;;
*) usage ;;
esac
