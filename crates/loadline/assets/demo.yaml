# Edit this file while the demo runs: each save takes effect at once.
# `loadline explain` lists the keys.
apiVersion: v1
kind: Service
metadata:
  name: web
  namespace: demo
  annotations:
    loadline.io/protocol: http
    loadline.io/probe: http
    loadline.io/port-@HTTPS_PORT@-certificates: web-tls
    # To finish the rollout, give blue the weight 0.
    loadline.io/split: |
      [{"service": "blue", "weight": 3}, {"service": "green", "weight": 1}]
spec:
  type: LoadBalancer
  ports:
    - {name: http, port: @PORT@}
    - {name: https, port: @HTTPS_PORT@}
---
apiVersion: v1
kind: Service
metadata: {name: blue, namespace: demo}
spec: {ports: [{port: 80}]}
---
apiVersion: discovery.k8s.io/v1
kind: EndpointSlice
metadata: {name: blue, namespace: demo, labels: {kubernetes.io/service-name: blue}}
addressType: IPv4
ports: [{port: @BLUE@}]
endpoints: [{addresses: [127.0.0.1]}]
---
apiVersion: v1
kind: Service
metadata: {name: green, namespace: demo}
spec: {ports: [{port: 80}]}
---
apiVersion: discovery.k8s.io/v1
kind: EndpointSlice
metadata: {name: green, namespace: demo, labels: {kubernetes.io/service-name: green}}
addressType: IPv4
ports: [{port: @GREEN@}]
endpoints: [{addresses: [127.0.0.1]}]
---
# The same two backends, behind a Gateway on an address of its own.
apiVersion: gateway.networking.k8s.io/v1
kind: Gateway
metadata: {name: edge, namespace: demo}
spec:
  gatewayClassName: loadline
  addresses: [{value: 127.80.0.2}]
  listeners: [{name: http, protocol: HTTP, port: @PORT@}]
---
apiVersion: gateway.networking.k8s.io/v1
kind: HTTPRoute
metadata: {name: colours, namespace: demo}
spec:
  parentRefs: [{name: edge}]
  rules:
    - name: green
      matches:
        - path: {type: PathPrefix, value: /green}
        - headers: [{name: x-canary, value: "yes"}]
      backendRefs: [{name: green, port: 80}]
    - name: blue
      backendRefs: [{name: blue, port: 80}]
