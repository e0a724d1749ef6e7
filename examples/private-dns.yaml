# TCP and UDP on one private address of each family, open to one office.
apiVersion: loadline.io/v1alpha1
kind: AddressPool
metadata: {name: inside}
spec:
  scope: Private
  addresses: [192.0.2.240-192.0.2.250, "2001:db8::1:0/112"]
---
apiVersion: loadline.io/v1alpha1
kind: SecurityGroup
metadata: {name: office}
spec:
  allow:
    - {cidr: 198.51.100.0/24, ports: ["53"]}
    - {cidr: "2001:db8:100::/48", ports: ["53"]}
---
apiVersion: v1
kind: Service
metadata:
  name: dns
  annotations:
    loadline.io/scope: private
    loadline.io/addresses: 192.0.2.245, 2001:db8::1:53
    loadline.io/security-groups: office
    loadline.io/udp-idle-timeout: "10"
spec:
  type: LoadBalancer
  ipFamilyPolicy: RequireDualStack
  selector: {app: dns}
  ports:
    - {name: udp, port: 53, protocol: UDP}
    - {name: tcp, port: 53, protocol: TCP}
