# shellcheck shell=bash
# Stops the lab, and removes all of it but the logs.

cmd_down() {
    local dir pid ns
    [[ -O $RUN/netns ]] || { echo "no lab in $STATE"; return; }
    for dir in "$RUN"/*/; do
        if pid=$(init_pid "$(basename "$dir")"); then kill -KILL "$pid"; fi
    done
    for dir in "$RUN"/*/; do
        wait_for "$dir to stop" host_stopped "$(basename "$dir")"
        [[ ! -s $dir/cgroup ]] || wait_for "its cgroup to empty" remove_cgroup "$(<"$dir/cgroup")"
    done
    while read -r ns; do
        [[ ! -e /run/netns/$ns ]] || ip netns delete "$ns"
    done <"$RUN/netns"
    rm -rf --one-file-system "$RUN"
    echo "the lab is down; its logs are in $LOGS"
}

host_stopped() { ! init_pid "$1"; }
remove_cgroup() { [[ ! -d $1 ]] || find "$1" -depth -type d -exec rmdir {} +; }
