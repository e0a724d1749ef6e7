# shellcheck shell=bash
# Makes the lab's hosts, and runs commands on them.
#
# A host is a network namespace plus private PID, mount, UTS, IPC and cgroup
# namespaces held by a small init. Its daemons can't see other processes, and
# killing that one init makes the kernel end them all, shims and pods included.

start_time() { sed 's/.*) //' "/proc/$1/stat" 2>/dev/null | awk '$1 != "Z" { print $20 }'; }

# init_pid HOST: print the recorded pid, unless it is gone or has been reused.
init_pid() {
    local pid started
    [[ -s $RUN/$1/init.pid ]] && read -r pid started <"$RUN/$1/init.pid" &&
        [[ $(start_time "$pid") == "$started" ]] && echo "$pid"
}

# on HOST COMMAND...: run a command on a host, in the current directory.
on() {
    local pid user=admin
    pid=$(init_pid "$1") || die "host '$1' is not running"
    [[ ! -e $RUN/$1-admin.kubeconfig ]] || user=$1-admin
    KUBECONFIG=$RUN/$user.kubeconfig KUBECACHEDIR=$RUN/cache \
        nsenter --target "$pid" --net --mount --pid --uts --ipc --cgroup \
        env --chdir="$PWD" "${@:2}"
}

# daemon HOST COMMAND...: start a child of the host's init.
daemon() {
    on "$1" env -i --chdir=/ PATH="$PATH" setsid -f "${@:2}" \
        </dev/null >"$LOGS/$1-$2.log" 2>&1
}

kube() { on control kubectl --request-timeout=10s "$@"; }

# PID 1 of a host; already inside the new namespaces.
cmd_init() {
    local host=$1 dir=$RUN/$1 setting stat
    (($$ == 1)) || usage
    # The machine's /proc is still mounted, so this is the pid as seen outside.
    read -ra stat </proc/self/stat
    echo "${stat[0]} ${stat[21]}" >"$dir/init.pid"

    mount -t proc proc /proc
    echo "$host" >/proc/sys/kernel/hostname
    mkdir -p "$dir"/{lib,log,sysctl}
    echo "nameserver 127.0.0.1" >"$dir/resolv.conf"
    [[ -L /etc/resolv.conf ]] || mount --bind "$dir/resolv.conf" /etc/resolv.conf
    mount -t tmpfs tmpfs /run
    mount --bind "$dir/lib" /var/lib
    mount --bind "$dir/log" /var/log

    # Show only this host's interfaces, and only its own branch of cgroup v2.
    umount --lazy /sys
    mount -t sysfs -o ro sysfs /sys
    mount -t bpf bpf /sys/fs/bpf
    if [[ -e $dir/cgroup ]]; then
        mount -t cgroup2 cgroup2 /sys/fs/cgroup
        # kubelet wants these machine-wide settings, and would write them if
        # they differed: let it read stand-ins instead.
        for setting in vm/overcommit_memory=1 vm/panic_on_oom=0 kernel/panic=10 \
            kernel/panic_on_oops=1 kernel/keys/root_maxkeys=1000000 \
            kernel/keys/root_maxbytes=25000000; do
            echo "${setting#*=}" >"$dir/sysctl/${setting//[\/=]/_}"
            mount --bind "$dir/sysctl/${setting//[\/=]/_}" "/proc/sys/${setting%=*}"
        done
        mount --bind /dev/null /dev/kmsg
        mount --make-rshared / # shared with this host's pods, not with the machine
    fi
    touch "$dir/ready"
    while :; do sleep infinity & wait; done # reaps orphans
}

add_netns() {
    ip netns add "k8slab-$1"
    echo "k8slab-$1" >>"$RUN/netns"
    # No duplicate address detection: IPv6 addresses are usable at once.
    ip netns exec "k8slab-$1" sysctl -qw net.ipv6.conf.{all,default}.accept_dad=0
    ip -n "k8slab-$1" link set lo up
}

# add_host HOST NUMBER [CGROUP]: NUMBER is the last part of its addresses.
add_host() {
    local host=$1 number=$2 cgroup=${3:-} ns=k8slab-$1
    mkdir "$RUN/$host"
    add_netns "$host"
    ip -n k8slab-lan link add "$host" type veth peer name eth0 netns "$ns"
    ip -n k8slab-lan link set dev "$host" master br0 up
    ip -n "$ns" addr add "198.18.0.$number/24" dev eth0
    ip -n "$ns" addr add "fd00:18::$number/64" dev eth0
    ip -n "$ns" link set eth0 up
    if [[ $cgroup ]]; then
        mkdir "$cgroup"
        echo "$cgroup" >"$RUN/$host/cgroup"
    fi
    (
        [[ -z $cgroup ]] || echo "$BASHPID" >"$cgroup/cgroup.procs"
        cd /
        exec setsid -f nsenter --net="/run/netns/$ns" \
            unshare --pid --fork --mount --uts --ipc --cgroup bash "$SELF" _init "$host"
    ) </dev/null >"$LOGS/$host-init.log" 2>&1
    wait_for "$host" test -e "$RUN/$host/ready"
}

cmd_root() {
    local pid
    pid=$(init_pid "${1:-}") || die "host '${1:-}' is not running"
    echo "/proc/$pid/root"
}
