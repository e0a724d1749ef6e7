apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: addresspools.loadline.io
spec:
  group: loadline.io
  names:
    categories:
    - loadline
    kind: AddressPool
    plural: addresspools
    singular: addresspool
  scope: Cluster
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.scope
      name: Scope
      type: string
    - jsonPath: .spec.addresses
      name: Addresses
      type: string
    - jsonPath: .spec.autoAssign
      name: Auto-Assign
      type: boolean
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    - jsonPath: .status.used
      name: Used
      type: integer
    - jsonPath: .status.free
      name: Free
      type: integer
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: Addresses that Loadline may give to balancers.
        properties:
          spec:
            properties:
              addresses:
                description: Each is a CIDR, one address, or FIRST-LAST.
                items:
                  maxLength: 100
                  type: string
                  x-kubernetes-validations:
                  - message: must be a CIDR with no host bits set, one address, or FIRST-LAST
                    rule: >-
                      isIP(self) || (isCIDR(self) && cidr(self) == cidr(self).masked()) ||
                      self.matches('^ *[0-9a-fA-F]*([.:][0-9a-fA-F]*){2,} *- *[0-9a-fA-F]*([.:][0-9a-fA-F]*){2,}
                      *$')
                maxItems: 256
                minItems: 1
                type: array
              announce:
                description: >-
                  With L2, one machine answers ARP and NDP. With BGP, every machine announces to
                  its BgpPeers. With None, you route the addresses yourself.
                enum:
                - L2
                - BGP
                - None
                type: string
              autoAssign:
                default: true
                description: If false, only a Service that names the pool or one of its addresses gets one.
                type: boolean
              ids:
                description: Further names that it answers to.
                items:
                  type: string
                type: array
              interface:
                description: Where to announce, if not on the interface whose subnet holds the address.
                type: string
              namespaces:
                description: The only namespaces that may use it. If empty, all may.
                items:
                  type: string
                type: array
              nodeSelectors:
                description: Only a Node that matches one of these announces the addresses.
                items:
                  properties:
                    matchExpressions:
                      items:
                        properties:
                          key:
                            type: string
                          operator:
                            enum:
                            - In
                            - NotIn
                            - Exists
                            - DoesNotExist
                            type: string
                          values:
                            items:
                              type: string
                            type: array
                        required:
                        - key
                        - operator
                        type: object
                      type: array
                    matchLabels:
                      additionalProperties:
                        type: string
                      type: object
                  type: object
                maxItems: 32
                type: array
              scope:
                description: A Service that asks for one scope never gets the other.
                enum:
                - Public
                - Private
                type: string
              zone:
                description: The zone that the addresses belong to.
                type: string
            required:
            - scope
            - addresses
            type: object
          status:
            description: How many of its addresses are used and free.
            type: object
            x-kubernetes-preserve-unknown-fields: true
        required:
        - spec
        type: object
    served: true
    storage: true
    subresources:
      status: {}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: securitygroups.loadline.io
spec:
  group: loadline.io
  names:
    categories:
    - loadline
    kind: SecurityGroup
    plural: securitygroups
    singular: securitygroup
  scope: Cluster
  versions:
  - name: v1alpha1
    schema:
      openAPIV3Schema:
        description: A named list of the clients that may reach a balancer.
        properties:
          spec:
            properties:
              allow:
                description: A client must match one rule.
                items:
                  properties:
                    cidr:
                      maxLength: 50
                      type: string
                      x-kubernetes-validations:
                      - message: must be a CIDR or one address
                        rule: isCIDR(self) || isIP(self)
                    ports:
                      description: Ports or ranges, such as "443" and "8000-8100". If absent, all.
                      items:
                        pattern: ^[0-9]{1,5}(-[0-9]{1,5})?$
                        x-kubernetes-int-or-string: true
                      type: array
                    protocol:
                      description: If absent, both.
                      enum:
                      - TCP
                      - UDP
                      type: string
                  required:
                  - cidr
                  type: object
                maxItems: 4096
                type: array
              ids:
                description: Further names that it answers to.
                items:
                  type: string
                type: array
              namespaces:
                description: The only namespaces that may use it. If empty, all may.
                items:
                  type: string
                type: array
            type: object
        required:
        - spec
        type: object
    served: true
    storage: true
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: plans.loadline.io
spec:
  group: loadline.io
  names:
    categories:
    - loadline
    kind: Plan
    plural: plans
    singular: plan
  scope: Cluster
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.megabitsPerSecond
      name: Mbit/s
      type: integer
    - jsonPath: .spec.connections
      name: Connections
      type: integer
    - jsonPath: .spec.enabled
      name: Enabled
      type: boolean
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: A named set of limits, for each balancer that has it.
        properties:
          spec:
            properties:
              connections:
                description: The most open connections and UDP flows. If absent, there is no limit.
                format: int32
                minimum: 1
                type: integer
              enabled:
                default: true
                description: If false, Services that name it are rejected, and keep what they have.
                type: boolean
              ids:
                description: Further names that it answers to.
                items:
                  type: string
                type: array
              megabitsPerSecond:
                description: The most payload in each direction. If absent, there is no limit.
                format: int32
                minimum: 1
                type: integer
              namespaces:
                description: The only namespaces that may use it. If empty, all may.
                items:
                  type: string
                type: array
              regions:
                description: The only values of --region under which it is offered. If empty, all.
                items:
                  type: string
                type: array
            type: object
        required:
        - spec
        type: object
    served: true
    storage: true
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: projects.loadline.io
spec:
  group: loadline.io
  names:
    categories:
    - loadline
    kind: Project
    plural: projects
    singular: project
  scope: Cluster
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.balancers
      name: Balancers
      type: integer
    - jsonPath: .spec.addresses
      name: Addresses
      type: integer
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: An owner of balancers, with its quota.
        properties:
          spec:
            properties:
              addresses:
                description: >-
                  The most addresses that it may have, reserved ones included. If absent, any
                  number.
                minimum: 0
                type: integer
              balancers:
                description: The most balancers that it may have. If absent, any number.
                minimum: 0
                type: integer
              ids:
                description: Further names that it answers to.
                items:
                  type: string
                type: array
              namespaces:
                description: The only namespaces that may use it. If empty, all may.
                items:
                  type: string
                type: array
              pools:
                description: The only AddressPools that it may use, by name. If empty, all.
                items:
                  type: string
                type: array
              securityGroups:
                description: The only SecurityGroups that it may use, by name. If empty, all.
                items:
                  type: string
                type: array
            type: object
        required:
        - spec
        type: object
    served: true
    storage: true
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: tlspolicies.loadline.io
spec:
  group: loadline.io
  names:
    categories:
    - loadline
    kind: TlsPolicy
    plural: tlspolicies
    singular: tlspolicy
  scope: Cluster
  versions:
  - name: v1alpha1
    schema:
      openAPIV3Schema:
        description: The TLS versions and suites that a listener accepts.
        properties:
          spec:
            properties:
              ids:
                description: Further names that it answers to.
                items:
                  type: string
                type: array
              maximumVersion:
                description: The newest version to accept, by default 1.3.
                enum:
                - "1.0"
                - "1.1"
                - "1.2"
                - "1.3"
                type: string
              minimumVersion:
                description: The oldest version to accept, by default 1.2.
                enum:
                - "1.0"
                - "1.1"
                - "1.2"
                - "1.3"
                type: string
              namespaces:
                description: The only namespaces that may use it. If empty, all may.
                items:
                  type: string
                type: array
              suites:
                description: The suites to accept, by OpenSSL's names. If empty, the usual ones.
                items:
                  type: string
                type: array
            type: object
        required:
        - spec
        type: object
    served: true
    storage: true
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: privatelinks.loadline.io
spec:
  group: loadline.io
  names:
    categories:
    - loadline
    kind: PrivateLink
    plural: privatelinks
    singular: privatelink
  scope: Cluster
  versions:
  - name: v1alpha1
    schema:
      openAPIV3Schema:
        description: Clients whose PROXY headers can name a VPC and an endpoint.
        properties:
          spec:
            properties:
              endpointId:
                pattern: ^[!-~]{1,253}$
                type: string
              namespaces:
                description: The only namespaces that may use it. If empty, all may.
                items:
                  type: string
                type: array
              sources:
                description: The clients' CIDRs. Of several links that hold a client, the narrowest counts.
                items:
                  type: string
                type: array
              vpcId:
                pattern: ^[!-~]{1,253}$
                type: string
            required:
            - sources
            - vpcId
            - endpointId
            type: object
        required:
        - spec
        type: object
    served: true
    storage: true
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: sharedbalancers.loadline.io
spec:
  group: loadline.io
  names:
    categories:
    - loadline
    kind: SharedBalancer
    plural: sharedbalancers
    singular: sharedbalancer
  scope: Cluster
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.loadBalancer.ingress[0].ip
      name: Address
      type: string
    - jsonPath: .status.conditions[?(@.type=="loadline.io/Accepted")].status
      name: Accepted
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    - jsonPath: .status.conditions[?(@.type=="loadline.io/Healthy")].reason
      name: Health
      type: string
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: A balancer that Services use as guests, and that outlasts them.
        properties:
          spec:
            properties:
              groups:
                description: Server groups, which Services add their members to.
                items:
                  properties:
                    ids:
                      items:
                        type: string
                      type: array
                    keys:
                      additionalProperties:
                        type: string
                      description: Native keys with no prefix, for its scheduler, probes and draining.
                      type: object
                    members:
                      description: Hosts that no Service brings.
                      items:
                        properties:
                          address:
                            description: The member, as IP:PORT.
                            type: string
                          weight:
                            default: 100
                            maximum: 100
                            minimum: 0
                            type: integer
                        required:
                        - address
                        type: object
                      type: array
                    name:
                      pattern: ^[a-z0-9-]{1,63}$
                      type: string
                    protocol:
                      default: TCP
                      enum:
                      - TCP
                      - UDP
                      type: string
                    weights:
                      additionalProperties:
                        maximum: 100
                        minimum: 0
                        type: integer
                      description: >-
                        Weights set by hand, for a member's IP or for NAMESPACE/NAME. They count if
                        that Service keeps them.
                      type: object
                  required:
                  - name
                  type: object
                type: array
              ids:
                description: Further names that it answers to.
                items:
                  type: string
                type: array
              keys:
                additionalProperties:
                  type: string
                description: >-
                  Native keys with no prefix, for its addresses, its access rules and its
                  listeners.
                type: object
              listeners:
                items:
                  properties:
                    group:
                      description: The name of its group, whose protocol it has.
                      type: string
                    port:
                      maximum: 65535
                      minimum: 1
                      type: integer
                  required:
                  - port
                  - group
                  type: object
                type: array
              namespaces:
                description: The only namespaces that may use it. If empty, all may.
                items:
                  type: string
                type: array
            type: object
          status:
            description: Its addresses and conditions, as a Service has them.
            type: object
            x-kubernetes-preserve-unknown-fields: true
        required:
        - spec
        type: object
    served: true
    storage: true
    subresources:
      status: {}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: bgppeers.loadline.io
spec:
  group: loadline.io
  names:
    categories:
    - loadline
    kind: BgpPeer
    plural: bgppeers
    singular: bgppeer
  scope: Cluster
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.address
      name: Address
      type: string
    - jsonPath: .spec.asn
      name: ASN
      type: integer
    - jsonPath: .spec.kernelTable
      name: Table
      type: integer
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: >-
          A router to announce addresses to, or a kernel table for another daemon to
          export.
        properties:
          spec:
            properties:
              address:
                maxLength: 45
                type: string
                x-kubernetes-validations:
                - message: must be an IP address
                  rule: isIP(self)
              asn:
                description: The router's AS number.
                format: int64
                maximum: 4294967294
                minimum: 1
                type: integer
              bfd:
                properties:
                  intervalMilliseconds:
                    maximum: 60000
                    minimum: 10
                    type: integer
                  multihop:
                    type: boolean
                  multiplier:
                    maximum: 255
                    minimum: 2
                    type: integer
                type: object
              communities:
                items:
                  pattern: >-
                    ^([0-9]+(:[0-9]+){1,2}|no-export|no-advertise|no-export-subconfed|graceful-shutdown)$
                  type: string
                maxItems: 32
                type: array
              gracefulRestartSeconds:
                description: How long the router keeps the routes of a process that has died.
                maximum: 4095
                minimum: 1
                type: integer
              holdSeconds:
                maximum: 65535
                minimum: 3
                type: integer
              kernelTable:
                format: int64
                maximum: 4294967295
                minimum: 1
                type: integer
              localAsn:
                format: int64
                maximum: 4294967294
                minimum: 1
                type: integer
              localPreference:
                format: int64
                maximum: 4294967295
                minimum: 0
                type: integer
              nodeSelector:
                additionalProperties:
                  type: string
                description: The labels of the Nodes that use it. If empty, every machine does.
                type: object
              nodeSelectors:
                description: Only a Node that matches one of these uses the peer.
                items:
                  properties:
                    matchExpressions:
                      items:
                        properties:
                          key:
                            type: string
                          operator:
                            enum:
                            - In
                            - NotIn
                            - Exists
                            - DoesNotExist
                            type: string
                          values:
                            items:
                              type: string
                            type: array
                        required:
                        - key
                        - operator
                        type: object
                      type: array
                    matchLabels:
                      additionalProperties:
                        type: string
                      type: object
                  type: object
                maxItems: 32
                type: array
              passwordSecret:
                description: For TCP-MD5, a Secret of type kubernetes.io/basic-auth in Loadline's namespace.
                type: string
              pools:
                description: The only AddressPools to announce, by name.
                items:
                  type: string
                type: array
              port:
                maximum: 65535
                minimum: 1
                type: integer
              routerId:
                description: The BGP identifier.
                format: ipv4
                type: string
              sourceAddress:
                maxLength: 45
                type: string
            type: object
            x-kubernetes-validations:
            - message: give either address, asn and localAsn, or kernelTable
              rule: "has(self.kernelTable) ? !has(self.address) : has(self.address) && has(self.asn) && has(self.localAsn)"
            - message: localPreference is sent only within one AS
              rule: "!has(self.localPreference) || (has(self.asn) && has(self.localAsn) && self.asn == self.localAsn)"
        required:
        - spec
        type: object
    served: true
    storage: true
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: balancers.loadline.io
spec:
  group: loadline.io
  names:
    categories:
    - loadline
    kind: Balancer
    plural: balancers
    singular: balancer
  scope: Cluster
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.addresses[0].ip
      name: Address
      type: string
    - jsonPath: .spec.addresses[0].scope
      name: Scope
      type: string
    - jsonPath: .spec.addresses[0].pool
      name: Pool
      type: string
    - jsonPath: .metadata.annotations.loadline\.io/ports
      name: Ports
      type: string
    - jsonPath: .spec.reserved[0].ip
      name: Reserved
      type: string
    - jsonPath: .spec.host
      name: Guest-Of
      type: string
    - jsonPath: .spec.intent.dialect
      name: Dialect
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    - jsonPath: .status.health
      name: Health
      type: string
    - jsonPath: .status.cause
      name: Cause
      type: string
    - jsonPath: .metadata.annotations.loadline\.io/addresses
      name: All-Addresses
      priority: 1
      type: string
    - jsonPath: .spec.intent.listeners[0].members
      name: Members
      priority: 1
      type: string
    - jsonPath: .spec.project
      name: Project
      priority: 1
      type: string
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: >-
          One balancer's addresses and last accepted configuration. Only Loadline writes
          it.
        properties:
          spec:
            properties:
              format:
                description: The version of the stored form.
                type: integer
            required:
            - format
            type: object
            x-kubernetes-preserve-unknown-fields: true
          status:
            description: The balancer's health, with its cause.
            type: object
            x-kubernetes-preserve-unknown-fields: true
        required:
        - spec
        type: object
    served: true
    storage: true
    subresources:
      status: {}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: addressclaims.loadline.io
spec:
  group: loadline.io
  names:
    categories:
    - loadline
    kind: AddressClaim
    plural: addressclaims
    singular: addressclaim
  scope: Cluster
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.balancer
      name: Balancer
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: >-
          A claim is named after its address, so that none can be given out twice. Only
          Loadline writes it.
        properties:
          spec:
            properties:
              balancer:
                type: string
            required:
            - balancer
            type: object
            x-kubernetes-preserve-unknown-fields: true
        required:
        - spec
        type: object
    served: true
    storage: true
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  labels:
    gateway.networking.k8s.io/policy: Inherited
  name: routepolicies.loadline.io
spec:
  group: loadline.io
  names:
    categories:
    - loadline
    kind: RoutePolicy
    plural: routepolicies
    singular: routepolicy
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.targetRefs[0].name
      name: Target
      type: string
    - jsonPath: .status.ancestors[0].conditions[?(@.type=="Accepted")].status
      name: Accepted
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: >-
          Guards and headers for HTTPRoutes and GRPCRoutes. While a policy is at fault,
          its routes answer 503.
        properties:
          spec:
            properties:
              allow:
                description: Addresses or CIDRs. If there are any, other clients get 403.
                items:
                  type: string
                type: array
              basicAuth:
                description: Asks for a user's name and password.
                properties:
                  keyForEachUser:
                    default: false
                    description: The Secret instead has a key for each user, with that user's password hash.
                    type: boolean
                  realm:
                    default: ""
                    description: The text that a browser shows with its prompt.
                    type: string
                  secret:
                    default: ""
                    description: An Opaque Secret that has an htpasswd file under the key `auth`.
                    type: string
                type: object
              bodyLimit:
                description: The most bytes that a request's body may have. A larger one gets 413.
                minimum: 0
                type: integer
              deny:
                description: Addresses or CIDRs of clients that get 403, even if `allow` has them.
                items:
                  type: string
                type: array
              externalAuth:
                description: Asks another server about each request. A 2xx lets the request pass.
                properties:
                  alwaysSetCookie:
                    default: false
                    description: Passes the answer's Set-Cookie on with error responses too.
                    type: boolean
                  method:
                    description: The method to ask with. The default is GET.
                    type: string
                  requestHeaders:
                    additionalProperties:
                      type: string
                    default: {}
                    description: Further headers to ask with. Their values may have variables.
                    type: object
                  responseHeaders:
                    default: []
                    description: The headers to copy from the answer to the request.
                    items:
                      type: string
                    type: array
                  signinParameter:
                    description: >-
                      The query parameter of `signinUrl` that gets the original URL. The default is
                      `rd`.
                    type: string
                  signinUrl:
                    description: The URL that a client is sent to after a 401.
                    type: string
                  url:
                    default: ""
                    description: The URL to ask. It may have variables such as `$host`.
                    type: string
                type: object
              rateLimit:
                description: Limits for each client address, on each machine.
                properties:
                  atOnce:
                    description: The most requests that a client may have under way.
                    minimum: 0
                    type: integer
                  burstMultiplier:
                    description: A client may send this many times its limit at once. The default is 5.
                    minimum: 0
                    type: integer
                  exempt:
                    default: []
                    description: Addresses or CIDRs of clients that are not limited.
                    items:
                      type: string
                    type: array
                  perMinute:
                    minimum: 0
                    type: integer
                  perSecond:
                    minimum: 0
                    type: integer
                  status:
                    description: The status for a request beyond a limit. The default is 429.
                    maximum: 65535
                    minimum: 0
                    type: integer
                type: object
              requestHeaders:
                description: Changes to each request's headers.
                properties:
                  remove:
                    description: The names of the headers to remove.
                    items:
                      type: string
                    maxItems: 64
                    type: array
                  set:
                    description: Each of these replaces any header of its name.
                    items:
                      properties:
                        name:
                          type: string
                        value:
                          maxLength: 4096
                          type: string
                      required:
                      - name
                      - value
                      type: object
                    maxItems: 64
                    type: array
                type: object
              responseHeaders:
                description: Changes to each response's headers.
                properties:
                  remove:
                    description: The names of the headers to remove.
                    items:
                      type: string
                    maxItems: 64
                    type: array
                  set:
                    description: Each of these replaces any header of its name.
                    items:
                      properties:
                        name:
                          type: string
                        value:
                          maxLength: 4096
                          type: string
                      required:
                      - name
                      - value
                      type: object
                    maxItems: 64
                    type: array
                type: object
              satisfyAny:
                description: >-
                  A request passes if its address, its password or the external server admits it,
                  and needs no more.
                type: boolean
              targetRefs:
                description: The routes or Gateways that the policy is for, in its own namespace.
                items:
                  properties:
                    group:
                      description: The default is the only choice.
                      enum:
                      - gateway.networking.k8s.io
                      type: string
                    kind:
                      enum:
                      - HTTPRoute
                      - GRPCRoute
                      - Gateway
                      type: string
                    name:
                      maxLength: 253
                      minLength: 1
                      type: string
                    sectionName:
                      description: >-
                        The name of one of a route's rules, or of a Gateway's listeners. The default is
                        all of them.
                      type: string
                  required:
                  - kind
                  - name
                  type: object
                maxItems: 16
                minItems: 1
                type: array
              trustedProxies:
                description: >-
                  Addresses or CIDRs of proxies whose X-Forwarded-For and X-Forwarded-Proto name
                  the client.
                items:
                  type: string
                type: array
            required:
            - targetRefs
            type: object
          status:
            description: Under ancestors, whether the policy is in force on each Gateway.
            type: object
            x-kubernetes-preserve-unknown-fields: true
        required:
        - spec
        type: object
    served: true
    storage: true
    subresources:
      status: {}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: certificatepolicies.loadline.io
spec:
  group: loadline.io
  names:
    categories:
    - loadline
    kind: CertificatePolicy
    plural: certificatepolicies
    singular: certificatepolicy
  scope: Cluster
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.domains
      name: Domains
      type: string
    - jsonPath: .spec.namespaces
      name: Namespaces
      type: string
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: >-
          Lets namespaces order certificates by ACME. Once there is any policy, a name
          needs one that covers it.
        properties:
          spec:
            properties:
              domains:
                description: >-
                  Each covers itself and every name under it, with their wildcards. If empty, all
                  names are covered.
                items:
                  type: string
                type: array
              names:
                description: >-
                  The most names for which one namespace may have certificates. If absent, any
                  number.
                minimum: 0
                type: integer
              namespaces:
                description: The namespaces that it is for. If empty, all.
                items:
                  type: string
                type: array
              ordersPerWeek:
                description: >-
                  The most orders that one namespace may place in seven days, without its
                  renewals. If absent, any number.
                minimum: 0
                type: integer
              rfc2136:
                description: >-
                  Proves these names by DNS-01, through updates to this name server. It needs
                  `domains`.
                properties:
                  algorithm:
                    description: If absent, hmac-sha256.
                    enum:
                    - hmac-sha256
                    - hmac-sha384
                    - hmac-sha512
                    type: string
                  keyName:
                    description: The name of the TSIG key.
                    type: string
                  keySecret:
                    description: >-
                      A Secret of the type kubernetes.io/basic-auth in Loadline's namespace, whose
                      password is the key in base64.
                    type: string
                  server:
                    description: "The zone's primary server: a name or an address, with a port unless that is 53."
                    type: string
                  zone:
                    description: The zone that takes the updates.
                    type: string
                required:
                - server
                - zone
                - keyName
                - keySecret
                type: object
            type: object
        required:
        - spec
        type: object
    served: true
    storage: true
