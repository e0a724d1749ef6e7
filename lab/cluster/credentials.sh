# shellcheck shell=bash
# The lab's CA, and the certificates and kubeconfigs that it signs.

# cert NAME SUBJECT [ALT_NAMES]: a key and a certificate signed by the lab's CA.
cert() {
    openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -noenc -days 30 \
        -CA "$PKI/ca.crt" -CAkey "$PKI/ca.key" -subj "$2" \
        -addext basicConstraints=critical,CA:FALSE \
        -addext extendedKeyUsage=serverAuth,clientAuth \
        ${3:+-addext "subjectAltName=$3"} \
        -keyout "$PKI/$1.key" -out "$PKI/$1.crt" 2>>"$LOGS/openssl.log"
}

# kubeconfig NAME SUBJECT [ALT_NAMES]: writes $RUN/NAME.kubeconfig.
kubeconfig() {
    cert "$@"
    cat >"$RUN/$1.kubeconfig" <<END
apiVersion: v1
kind: Config
current-context: lab
contexts: [{name: lab, context: {cluster: lab, user: $1}}]
clusters: [{name: lab, cluster: {server: "$API", certificate-authority: "$PKI/ca.crt"}}]
users: [{name: $1, user: {client-certificate: "$PKI/$1.crt", client-key: "$PKI/$1.key"}}]
END
    chmod 600 "$RUN/$1.kubeconfig"
}

make_credentials() {
    mkdir "$PKI"
    openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -noenc -days 30 \
        -subj /CN=k8slab-ca -addext keyUsage=critical,keyCertSign \
        -keyout "$PKI/ca.key" -out "$PKI/ca.crt" 2>>"$LOGS/openssl.log"
    openssl ecparam -name prime256v1 -genkey -noout -out "$PKI/service-account.key"
    cert apiserver /CN=kube-apiserver \
        IP:198.18.0.1,IP:198.18.0.21,IP:fd00:18::1,IP:198.19.128.1,DNS:kubernetes.default.svc
    kubeconfig admin /O=system:masters/CN=admin
    # The built-in RBAC bindings know these names.
    kubeconfig controller-manager /CN=system:kube-controller-manager
    kubeconfig scheduler /CN=system:kube-scheduler
    kubeconfig proxy /CN=system:kube-proxy
}
