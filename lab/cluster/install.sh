# shellcheck shell=bash
# Fetches the lab's tools into $TOOLS.

# Links the Kubernetes programs into $TOOLS/bin: conda-forge's, or else those on the PATH.
install_kubernetes() {
    local name missing=()
    if command -v micromamba >/dev/null; then
        [[ -x $TOOLS/conda/bin/kubelet ]] ||
            micromamba create -q -y -p "$TOOLS/conda" -c conda-forge \
                kubernetes-{server,node,client}=1.34 kubernetes-helm etcd
        ln -sf "$TOOLS"/conda/bin/{kube*,helm,etcd*} "$TOOLS/bin/"
        return
    fi
    for name in kube-{apiserver,controller-manager,scheduler,proxy} kubelet kubectl helm etcd; do
        command -v "$name" >/dev/null || missing+=("$name")
    done
    ((${#missing[@]} == 0)) ||
        die "install micromamba, or put these on the PATH (Kubernetes 1.34 is tested): ${missing[*]}"
}

# Unpacked, not installed: installing would enable system services.
install_packages() {
    local file libraries python stamp=$TOOLS/deb/complete packages=(
        containerd runc containernetworking-plugins busybox-static pebble
        nftables libnftables1 libnftnl11 libjansson4 libedit2 libbsd0
        conntrack libnetfilter-conntrack3 libnfnetlink0
        haproxy liblua5.3-0 libopentracing-c-wrapper0 libopentracing1 nginx libnginx-mod-stream
        wrk libluajit-5.1-2 libluajit-5.1-common iperf3 libiperf0 libsctp1 iputils-arping ndisc6
        bird2 libssh-gcrypt-4 libreadline8 frr libyang2 libjson-c5
        ethtool bpftool libelf1 libmnl0 nghttp2-client libnghttp2-14 libev4 libc-ares2 libjemalloc2
        prometheus libfaketime bind9 bind9-libs
        iptables libxtables12 libip4tc2 libip6tc2 ipset libipset13
        firewalld python3-{firewall,nftables,dbus,gi} python3.11-minimal libpython3.11-{minimal,stdlib} libexpat1
        gir1.2-glib-2.0 libgirepository-1.0-1 libglib2.0-0 dbus-daemon libdbus-1-3 libapparmor1
    )
    command -v apt-get >/dev/null || die "the lab needs Debian 12's packages, and apt-get to fetch them"
    if [[ ! -e $stamp || $(<"$stamp") != "${packages[*]}" ]]; then
        mkdir -p "$TOOLS/deb/archives"
        apt-get -qq update
        (cd "$TOOLS/deb/archives" && apt-get -qq -o APT::Sandbox::User=root download "${packages[@]}")
        for file in "$TOOLS"/deb/archives/*.deb; do dpkg-deb -x "$file" "$TOOLS/deb"; done
        rm -r "$TOOLS/deb/archives"
        echo "${packages[*]}" >"$stamp"
    fi
    libraries=$TOOLS/deb/usr/lib/$(uname -m)-linux-gnu python=$TOOLS/deb/usr/bin/python3.11
    ln -sf "$TOOLS"/deb/usr/bin/{containerd,containerd-shim-runc-v2,ctr,pebble*,arping,ndisc6,promtool} \
        "$TOOLS"/deb/usr/sbin/{runc,nginx} "$TOOLS"/deb/bin/busybox "$TOOLS/bin/"
    for file in sbin/{nft,ipset,conntrack,haproxy,ethtool,bpftool,bird,birdc,named} bin/{wrk,iperf3,h2load,dbus-daemon} \
        lib/frr/{zebra,bgpd,bfdd}; do
        wrap "${file##*/}" "$TOOLS/deb/usr/$file"
    done
    for file in ip{,6}tables{,-save,-restore}; do
        wrap "$file" env XTABLES_LIBDIR="$libraries/xtables" "$TOOLS/deb/usr/sbin/xtables-nft-multi" "$file"
    done
    for file in sbin/firewalld bin/firewall-cmd; do
        wrap "${file##*/}" env DBUS_SYSTEM_BUS_ADDRESS="$FIREWALLD_BUS" GI_TYPELIB_PATH="$libraries/girepository-1.0" \
            PYTHONPATH="$TOOLS/deb/usr/lib/python3/dist-packages" "$python" -S "$TOOLS/deb/usr/$file"
    done
}

# wrap NAME COMMAND...: writes $TOOLS/bin/NAME, which runs COMMAND with the unpacked libraries.
wrap() {
    local name=$1 machine libraries
    shift
    machine=$(uname -m)-linux-gnu
    libraries=$TOOLS/deb/usr/lib/$machine:$TOOLS/deb/usr/lib/$machine/frr:$TOOLS/deb/lib/$machine
    printf '#!/bin/sh\nLD_LIBRARY_PATH=%s exec %s "$@"\n' "${libraries@Q}" "${*@Q}" >"$TOOLS/bin/$name"
    chmod +x "$TOOLS/bin/$name"
}

cmd_install() {
    mkdir -p "$TOOLS/bin"
    [[ ${1:-} == --no-kubernetes ]] || install_kubernetes
    install_packages
    echo "the lab's tools are in $TOOLS/bin"
}
