# Required: the addresses that Services get. Each is a CIDR, one address, or FIRST-LAST, and nothing else on the
# network may use them. They become the Public AddressPool `default`.
addresses: []
# For Services with `loadline.io/scope: private`. They become the Private AddressPool `default-private`.
privateAddresses: []
# Set it to give neither, and to declare AddressPools yourself.
ownPools: false
# Whether an uninstall also removes the ledger of addresses and the vault of issued certificates.
purgeOnUninstall: false

# How both are announced: L2, BGP or None. BGP needs a BgpPeer.
announce: L2

image:
  repository: loadline
  # The chart's appVersion if empty.
  tag: ""
  pullPolicy: IfNotPresent
imagePullSecrets: []

# Which Services with no loadBalancerClass to serve: unserved, all or none.
classless: unserved
# Also use nodes labelled node.kubernetes.io/exclude-from-external-load-balancers, as kubeadm's control planes are.
ignoreExcludeLabel: false
# Where to announce an address that is in no interface's subnet.
interface: ""
# The data path of plain TCP and UDP: auto, kernel or proxy.
forwarding: auto
# How the kernel path reaches pods on other nodes: auto, tunnel or "off".
direct: auto
# How long a machine may be silent before others take its addresses.
deadAfterMilliseconds: 400
# How long proxied connections may go on after a pod is told to stop with none to replace it.
stopTimeoutSeconds: 10
# How long a pod that has been replaced stays behind, for the connections with TLS or HTTP that it can't hand over.
lingerTimeoutSeconds: 3600
# The region that this cluster stands for, which a Plan may ask about.
region: ""
# A DNS zone to give each balancer a name in. Every node answers for it on its own address; delegate it to them.
dnsZone: ""
dnsPort: 53
# The names or addresses that it is delegated to, if resolvers don't reach the nodes by their own addresses.
dnsServers: []
# Serves TLS 1.0, 1.1 and old suites to the Services that ask for them.
allowLegacyTLS: false
# Whether Services and routes may use Secrets of their own namespace. That takes the right to read every Secret in the
# cluster. If false, they can use only those that you share from Loadline's namespace.
readSecrets: true

acme:
  # Turns ACME on. Let's Encrypt's is https://acme-v02.api.letsencrypt.org/directory
  directory: ""
  # Say so once you have read the CA's terms of service.
  acceptTerms: false
  email: ""
  # For a private directory: the root that vouches for its URL, as PEM.
  ca: ""
  # For External Account Binding: the key ID, and a Secret of this namespace with the HMAC key as `key`.
  eabKeyId: ""
  eabSecret: ""
  # One account for all namespaces, so that each can reuse the others' proofs.
  sharedAccount: false
  # IP:PORT of a recursive name server that sees DNS as the CA does. If empty, the node's.
  resolver: ""

gateway:
  # Serves Gateway API whenever its definitions are installed, and makes the GatewayClass `loadline`. That takes the
  # rights to read every ConfigMap, and to create and delete Services. Turning it off frees every Gateway's addresses.
  enabled: true

ingress:
  # Serves Ingresses, and makes the IngressClass `loadline`. That takes the right to read every ConfigMap. Turning it
  # off frees every class's addresses.
  enabled: true
  # Whether that class also takes the Ingresses that name none.
  default: false
  # Other controllers' classes to serve as well, such as [nginx].
  takeOver: []
  # For the class `loadline`. Its balancer reads the same keys as a Service's.
  annotations: {}

# For a management cluster, which serves other clusters' LoadBalancer objects.
kubelb:
  # Wherever their definitions are installed. Turn it off beside a real KubeLB.
  serve: true
  # Installs those unless they are there. Uninstalling never removes them.
  installCRDs: false
  # The right to create Services and EndpointSlices, for ClusterIP, NodePort and external-dns. installCRDs implies it.
  generateServices: false
  # Namespaces that each get the ServiceAccount loadline-tenant, with the least rights that a tenant needs.
  tenants: []
# For a workload cluster: runs only `loadline tenant`, and no balancer. `addresses` is then not needed.
tenant:
  enabled: false
  # A Secret whose `kubeconfig` reaches the management cluster.
  secret: loadline-management
  # Its namespace there, if not that of the kubeconfig's context.
  namespace: ""
  # Tells this cluster from others in that namespace.
  clusterName: default
  # Uses the nodes' internal addresses even where they have external ones.
  internalAddresses: false
  resources:
    requests: {cpu: 10m, memory: 32Mi}
# Further flags for `loadline run`.
extraArgs: []

# Has `kubectl apply` return a Service's diagnostics. Its outage blocks nothing.
webhook:
  enabled: false
  # If false, errors are warnings too, and the object is stored.
  refuse: true
  port: 9813

monitoring:
  # These two are for the Prometheus Operator. The first opens the admin port on each node's address.
  serviceMonitor: false
  rules: false
  # Labels by which your Prometheus selects them.
  labels: {}
  # A ConfigMap that Grafana's sidecar picks up.
  dashboard: false

# These ports are the node's own, and $(HOST_IP) is its address.
admin:
  # Loopback is served in any case.
  address: 127.0.0.1
  port: 9810
  # A Secret whose `token` opens the dashboard and status beyond loopback. Health and metrics need none.
  tokenSecret: ""
# UDP between the nodes, and for peerPort also TCP.
peerPort: 9811
tunnelPort: 9812

# On each node: the last plan, for a start while the API server is away.
stateDirectory: /var/lib/loadline

# Names under .svc resolve by the cluster's DNS. With Default, the node's own resolver is asked.
dnsPolicy: ClusterFirstWithHostNet
# Where SELinux enforces, container_t may neither load programs nor write to the node. "" leaves it to the runtime.
seLinuxType: spc_t

nodeSelector:
  kubernetes.io/os: linux
tolerations: []
affinity: {}
priorityClassName: system-node-critical
podAnnotations: {}
resources:
  requests: {cpu: 100m, memory: 64Mi}
