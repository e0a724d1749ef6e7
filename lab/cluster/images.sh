# shellcheck shell=bash
# Builds images, and imports them on the nodes.

# An image is busybox, plus each PROGRAM (in /usr/local/bin) with the shared
# libraries that it needs. Without --entrypoint, its default command only sleeps.
cmd_image() {
    local name=${1:-} start='"Cmd": ["sleep", "inf"]' programs=() work file lib
    [[ $name == ?*:?* ]] || usage
    [[ $name == */* ]] || name=localhost/$name
    while shift && (($#)); do
        if [[ $1 == --entrypoint ]]; then
            shift
            (($#)) || usage
            start="\"Entrypoint\": [\"/usr/local/bin/${1##*/}\"]"
        fi
        programs+=("$1")
    done
    [[ -e $RUN/node1/containerd.toml ]] || die "images need 'up --kubelet'"
    work=$(mktemp -d "$RUN/image.XXXXXX")
    install -d -m 755 "$work"/root/{,bin,etc,usr/local/bin}
    install -d -m 1777 "$work/root/tmp"
    install "$TOOLS/bin/busybox" "$work/root/bin/"
    busybox --list | grep -vx busybox | sed "s|^|$work/root/bin/|" | xargs -d '\n' -n1 ln -s busybox
    for file in "${programs[@]}"; do
        install "$file" "$work/root/usr/local/bin/"
        # /bin/sh brings in the loader, which ldd omits for position-independent Go programs.
        for lib in $(ldd "$file" /bin/sh 2>/dev/null | grep $'^\t' | grep -o '/[^ ]*' | sort -u); do
            install -D "$lib" "$work/root$lib"
        done
    done
    # The same programs give the same layer, which a node then stores only once.
    tar -C "$work/root" --sort=name --mtime=@0 -cf "$work/layer.tar" .
    cat >"$work/config.json" <<END
{"os": "linux", "architecture": "$(dpkg --print-architecture)",
 "config": {"Env": ["PATH=/usr/local/bin:/bin"], $start},
 "rootfs": {"type": "layers", "diff_ids": ["sha256:$(sha256sum <"$work/layer.tar" | cut -c-64)"]}}
END
    echo "[{\"Config\": \"config.json\", \"RepoTags\": [\"$name\"], \"Layers\": [\"layer.tar\"]}]" \
        >"$work/manifest.json"
    tar -C "$work" -cf "$work/image.tar" manifest.json config.json layer.tar
    for file in "$RUN"/node*/containerd.toml; do
        on "$(basename "${file%/*}")" ctr -n k8s.io images import "$work/image.tar" >/dev/null
    done
    rm -r "$work"
    echo "$name"
}
