#!/usr/bin/env bash
# Boots Debian's kernels under qemu, for what the lab's own kernel can't show. A guest is emulated, has no network
# card, and sees this machine's files read-only, under a layer in memory that takes its writes. Needs root.
#
#   vm.sh install                 fetch qemu and the kernels (apt-get)
#   vm.sh suite [ARGUMENT...]     run tests/vm on each kernel; LOADLINE names the program to test
#   vm.sh run KERNEL COMMAND...   run a command in a guest; KERNEL is 6.1, 6.12, or the path of a bzImage
#
#   KERNELS  those that `suite` boots; default "6.1 6.12"
#   MEMORY   of a guest, in MiB; default 2048
#
# A kernel given by its path must have 9p over virtio, overlayfs and all that the tests use built in.
set -euo pipefail
SELF=$(realpath "${BASH_SOURCE[0]}")
LAB=${SELF%/*}
TOOLS=$("$LAB/cluster.sh" tools)
VM=$TOOLS/vm
export PATH=$TOOLS/bin:$PATH:/usr/sbin:/sbin
# The packages that depend on the newest build of each series.
declare -A SERIES=([6.1]=linux-image-amd64 [6.12]=linux-image-6.12-amd64)
# Only bounds a guest that hangs.
MAX_RUN=30m

die() { echo "vm.sh: $*" >&2; exit 1; }

# unpack DIR PACKAGE...: unpacked, not installed, so that nothing is booted or enabled on this machine.
unpack() {
    local file
    mkdir -p "$1/archives"
    (cd "$1/archives" && apt-get -qq -o APT::Sandbox::User=root download "${@:2}")
    for file in "$1"/archives/*.deb; do dpkg-deb -x "$file" "$1"; done
    rm -r "$1/archives"
}

cmd_install() {
    local series
    [[ -x $TOOLS/bin/busybox ]] || "$LAB/cluster.sh" install --no-kubernetes
    [[ ! -e $VM/complete ]] || ! command -v qemu-system-x86_64 depmod cpio xz >/dev/null || return 0
    apt-get -qq update
    DEBIAN_FRONTEND=noninteractive apt-get -qq install --no-install-recommends qemu-system-x86 kmod cpio xz-utils
    rm -rf "$VM"
    unpack "$VM/tools" apparmor libapparmor1 ipvsadm libnl-3-200 libnl-genl-3-200 libpopt0
    for series in "${!SERIES[@]}"; do
        unpack "$VM/$series" "$(apt-cache depends "${SERIES[$series]}" | awk '$1 == "Depends:" { print $2 }')"
        [[ -d $VM/$series/lib/modules ]] || ln -s usr/lib "$VM/$series/lib"
        # Most of the package is drivers for hardware that a guest lacks, and depmod would read them all.
        rm -r "$VM/$series"/lib/modules/*/kernel/{sound,drivers/{gpu,media,net/{ethernet,wireless},scsi,usb}}
        depmod --basedir "$VM/$series" "$(ls "$VM/$series/lib/modules")"
    done
    touch "$VM/complete"
}

# make_initramfs WORK [MODULES]: just enough to mount this machine's files, and run WORK/command there.
make_initramfs() {
    local work=$1 modules=${2:-} root=$1/root module count=10
    mkdir -p "$root"/{bin,modules,lower,layer,new,work}
    cp "$TOOLS/bin/busybox" "$root/bin/"
    if [[ $modules ]]; then
        modprobe --dirname "${modules%/lib/modules}" --set-version "$(ls "$modules")" --show-depends --all \
            virtio_pci 9pnet_virtio 9p overlay | awk '$1 == "insmod" && !seen[$2]++ { print $2 }' |
            while read -r module; do
                xz -dcf "$module" >"$root/modules/$count.ko"
                ((count++))
            done
    fi
    cat >"$root/init" <<END
#!/bin/busybox sh
for module in /modules/*.ko; do [ ! -e "\$module" ] || busybox insmod "\$module"; done
share="busybox mount -t 9p -o trans=virtio,version=9p2000.L,msize=512000"
\$share,ro,cache=loose host /lower
\$share work /work
busybox mount -t tmpfs layer /layer
busybox mkdir /layer/upper /layer/work
busybox mount -t overlay -o lowerdir=/lower,upperdir=/layer/upper,workdir=/layer/work root /new
busybox mount --move /work /new/mnt
busybox mount -t devtmpfs dev /new/dev
busybox ln -s /proc/self/fd /new/dev/fd
export K8SLAB_TOOLS=${TOOLS@Q} PATH=${PATH@Q}
exec /bin/busybox switch_root /new /bin/bash ${SELF@Q} _init ${modules@Q}
END
    chmod +x "$root/init"
    (cd "$root" && find . | cpio --quiet --create --format newc >"$work/initramfs")
}

cmd_run() {
    local kernel=$1 modules='' work
    if [[ ${SERIES[$kernel]:-} ]]; then
        modules=$VM/$kernel/lib/modules
        kernel=$(echo "$VM/$kernel"/boot/vmlinuz-*)
    fi
    [[ -f $kernel ]] || die "there is no kernel $1; run 'install' first"
    work=$(mktemp -d)
    # shellcheck disable=SC2064 # The variable is gone by the time that the trap runs.
    trap "rm -r ${work@Q}" EXIT
    make_initramfs "$work" "$modules"
    shift
    cat >"$work/command" <<END
export PATH=${PATH@Q}:${VM@Q}/tools/sbin:${VM@Q}/tools/usr/bin LOADLINE=${LOADLINE:+${LOADLINE@Q}}
export LD_LIBRARY_PATH=${VM@Q}/tools/lib/x86_64-linux-gnu:${VM@Q}/tools/usr/lib/x86_64-linux-gnu
cd ${PWD@Q} && ${*@Q}
END
    # One thread runs both CPUs. With two, qemu 7.2 can keep a stale translation of code that the kernel patches, as
    # it does for every static key, and the guest then panics on an int3.
    timeout --foreground "$MAX_RUN" qemu-system-x86_64 -accel tcg,thread=single -cpu max -smp 2 -m "${MEMORY:-2048}" \
        -nodefaults -nic none -display none -no-reboot -serial stdio \
        -kernel "$kernel" -initrd "$work/initramfs" -append "console=ttyS0 quiet loglevel=2 panic=-1 mitigations=off" \
        -virtfs local,path=/,mount_tag=host,security_model=none,readonly=on,multidevs=remap \
        -virtfs "local,path=$work,mount_tag=work,security_model=none" </dev/null
    [[ -s $work/status ]] || die "the guest ended before its command did"
    exit "$(<"$work/status")"
}

# PID 1 of a guest.
cmd_init() {
    mount -t proc proc /proc
    mount -t sysfs sysfs /sys
    mount -t securityfs securityfs /sys/kernel/security
    mount -t cgroup2 cgroup2 /sys/fs/cgroup
    mount -t tmpfs tmpfs /run
    if [[ $1 ]]; then
        mkdir -p /lib/modules
        mount --bind "$1" /lib/modules
    fi
    ip link set lo up
    local status=0
    HOME=/root bash /mnt/command 2>&1 | cat || status=$?
    echo "$status" >/mnt/status
    busybox poweroff -f
}

cmd_suite() {
    local tests kernel logs guest guests=() status=0
    cmd_install
    cd "$LAB/.."
    # To open /dev/stderr would empty the file that it is redirected to.
    tests=$(cargo test --locked --workspace --features loadline-lab/cluster --test vm --no-run 2>&1 |
        tee >(cat >&2) | sed -n 's/.*Executable .*(\(.*\))$/\1/p')
    logs=$(mktemp -d)
    # A guest keeps one core busy, so they run side by side.
    for kernel in ${KERNELS:-6.1 6.12}; do
        { echo "Linux $kernel" && "$SELF" run "$kernel" "$tests" --test-threads 1 "$@"; } &>"$logs/${#guests[@]}" &
        guests+=($!)
    done
    for guest in "${guests[@]}"; do wait "$guest" || status=1; done
    cat "$logs"/*
    rm -r "$logs"
    return "$status"
}

case ${1:-} in
_init)
    (($$ == 1)) || die "only a guest runs this"
    cmd_init "$2"
    ;;
install | suite | run)
    ((EUID == 0)) || die "it needs root"
    "cmd_$1" "${@:2}"
    ;;
*) sed -n '5,7s/^# *//p' "$SELF" >&2; exit 2 ;;
esac
